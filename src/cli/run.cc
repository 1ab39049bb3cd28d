#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "base/byte_size.h"
#include "base/json.h"
#include "base/log.h"
#include "base/saved_text.h"
#include "cli/commands.h"
#include "cli/load.h"
#include "text/tokenizer/utf8.h"

namespace plimsoll {
namespace {

constexpr int kPollMilliseconds = 50;  // how soon Ctrl+C is noticed
constexpr size_t kTerminalLineBytes = 4096;

void show(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

// The next piece of standard input, which from a terminal is one line. Empty at the input's end
// and on an interrupt.
std::string read_input(const Interrupts& interrupts) {
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  std::array<char, kTerminalLineBytes> buffer;
  while (!interrupts.pending()) {
    if (poll(&input, 1, kPollMilliseconds) <= 0) continue;
    const ssize_t bytes = read(STDIN_FILENO, buffer.data(), buffer.size());
    if (bytes >= 0) return {buffer.data(), static_cast<size_t>(bytes)};
    if (errno != EINTR && errno != EAGAIN) break;
  }
  return {};
}

std::string without_last_newlines(std::string text) {
  text.erase(text.find_last_not_of("\r\n") + 1);
  return text;
}

// The user has named them, so they may lie anywhere.
std::vector<ImageInput> read_images(const RunOptions& options) {
  MediaPolicy policy = options.model.engine.images.sources;
  policy.allowed_local_path = "/";
  std::vector<ImageInput> images;
  for (const std::string& path : options.image_paths) {
    naming_image(image_name(images.size(), path), [&] {
      std::string url = is_remote_url(path) ? path : "file://";
      for (const unsigned char byte :
           is_remote_url(path) ? "" : std::filesystem::absolute(path).string()) {
        url += std::isalnum(byte) || byte == '/' || byte == '.'
                   ? std::string(1, static_cast<char>(byte))
                   : fmt::format("%{:02X}", byte);
      }
      images.push_back(
          {.file = open_image_file(read_image_url(url, policy, {}, {})), .place = path});
    });
  }
  return images;
}

class Chat {
 public:
  Chat(Engine& engine, const RunOptions& options, const Interrupts& interrupts,
       std::vector<ImageInput> images)
      : engine_(engine), options_(options), interrupts_(interrupts), images_(std::move(images)) {
    if (!images_.empty()) engine.check_images(images_.size(), images_.front().place);
    clear();
    if (options_.system) warn_of_dropped_characters(*options_.system, "the system message");
  }

  void clear() {
    messages_ = Json::array();
    if (options_.system) messages_.push_back(message("system", *options_.system));
  }

  // Streams the answer, until it ends or is interrupted. A failure leaves the history as it was.
  void answer(const std::string& question) {
    Json messages = messages_;
    const bool is_first = std::ssize(messages) == (options_.system ? 1 : 0);
    messages.push_back(is_first ? with_images(question) : message("user", question));
    Request request{.prompt = encode_forgetting_oldest(messages),
                    .sampling = engine_.default_sampling()};
    const auto has_images = [](const Json& one) { return one.at("content").is_array(); };
    if (std::ranges::any_of(messages, has_images)) request.images = images_;
    warn_of_dropped_characters(question, "the message");
    const int room_tokens = context_tokens() - static_cast<int>(request.prompt.size());
    const bool flag_binds = options_.max_tokens && *options_.max_tokens <= room_tokens;
    request.sampling.max_tokens = flag_binds ? options_.max_tokens : std::nullopt;
    if (options_.temperature) {
      request.sampling.temperature = static_cast<float>(*options_.temperature);
    }

    std::string text;
    Generation generation = engine_.submit(std::move(request));
    if (const std::string scaling = describe_scaling(generation.images()); !scaling.empty()) {
      log_warning("{}", scaling);
    }
    if (stream(std::move(generation), text) == FinishReason::kLength) {
      log_warning("the answer was cut at {}",
                  flag_binds ? fmt::format("--max-tokens {}", *options_.max_tokens)
                             : fmt::format("the end of the {}-token context", context_tokens()));
    }
    messages.push_back(message("assistant", text));
    messages_ = std::move(messages);
  }

 private:
  static Json message(const char* role, const std::string& content) {
    return {{"role", role}, {"content", content}};
  }

  Json with_images(const std::string& text) const {
    if (images_.empty()) return message("user", text);
    Json parts(images_.size(), Json{{"type", "image"}});
    parts.push_back({{"type", "text"}, {"text", text}});
    return {{"role", "user"}, {"content", std::move(parts)}};
  }

  int context_tokens() const { return engine_.plan().max_model_len; }

  void warn_of_dropped_characters(const std::string& text, std::string_view what) const {
    const Reservation charge =
        engine_.charge_request(Tokenizer::encoding_bytes_bound(std::ssize(text)), what);
    int64_t dropped = 0;
    engine_.tokenizer().encode(text, false, &dropped);
    if (dropped == 0) return;
    log_warning("this model has no token for {} of the characters in {}, so they are left out",
                dropped, what);
  }

  // Drops the oldest exchanges until a fair answer has room.
  std::vector<TokenId> encode_forgetting_oldest(Json& messages) const {
    const int answer_tokens = std::min(options_.max_tokens.value_or(1024), context_tokens() / 4);
    const int oldest = options_.system ? 1 : 0;
    int forgotten = 0;
    std::vector<TokenId> prompt = engine_.encode_chat(messages, {});
    while (std::ssize(prompt) + answer_tokens > context_tokens() &&
           std::ssize(messages) > oldest + 1) {
      messages.erase(messages.begin() + oldest, messages.begin() + oldest + 2);
      forgotten += 2;
      prompt = engine_.encode_chat(messages, {});
    }
    if (forgotten > 0 && std::ssize(prompt) < context_tokens()) {
      log_warning(
          "the history no longer fits the {}-token context: its {} oldest messages are "
          "forgotten",
          context_tokens(), forgotten);
    }
    return prompt;
  }

  std::optional<FinishReason> stream(Generation generation, std::string& text) const {
    std::optional<FinishReason> reason;
    GenerationOutput output;
    while (!output.finished && !interrupts_.pending()) {
      output = generation.wait(kPollMilliseconds / 1000.0);
      for (const ChoiceOutput& choice : output.choices) {
        show(choice.text);
        text += choice.text;
        reason = choice.finish_reason;
      }
    }
    show("\n");
    if (output.error) throw Error(*output.error);
    return reason;
  }

  Engine& engine_;
  const RunOptions& options_;
  const Interrupts& interrupts_;
  const std::vector<ImageInput> images_;  // for the first message, also after /clear
  Json messages_;
};

void respond_to_line(Chat& chat, const std::string& line) {
  const bool is_command = line.starts_with('/') && line.find_first_of(" /", 1) == std::string::npos;
  if (line == "/clear") {
    chat.clear();
    show("The history is cleared.\n");
  } else if (is_command) {
    show("The commands are /clear and /exit.\n");
  } else if (line.size() >= kTerminalLineBytes - 1) {
    log_error("the terminal cuts a line at {} bytes: pipe longer text in", kTerminalLineBytes - 1);
  } else if (!line.empty()) {
    try {
      chat.answer(line);
    } catch (const Error& error) {
      log_error("{}", error.what());
    }
  }
}

void converse(Chat& chat, Interrupts& interrupts) {
  show("Ctrl+C stops an answer, /clear forgets the history, and Ctrl+D or /exit leaves.\n");
  while (!interrupts.pending()) {
    show("\n>>> ");
    const std::string input = read_input(interrupts);
    if (interrupts.dismiss_ctrl_c()) {
      show("\nCtrl+D or /exit leaves.\n");
      continue;
    }
    const std::string line = without_last_newlines(input);
    if (input.empty()) return show("\n");
    if (line == "/exit") return;
    respond_to_line(chat, line);
    interrupts.dismiss_ctrl_c();
  }
}

void answer_piped_input(Chat& chat, const Engine& engine, const Interrupts& interrupts) {
  const int context_tokens = engine.plan().max_model_len;
  const int64_t most_bytes = int64_t{context_tokens} * engine.tokenizer().longest_token_bytes();
  constexpr int kCopies = 4;  // a growing string, the message and the rendered chat
  Reservation charge = engine.charge_request(0, "standard input");
  std::string text;
  for (std::string piece; !(piece = read_input(interrupts)).empty(); text += piece) {
    const int64_t bytes = std::ssize(text) + std::ssize(piece);
    if (bytes > most_bytes) {
      fail_input("standard input has more than {}, which cannot fit the {}-token context",
                 format_byte_size(most_bytes), context_tokens);
    }
    engine.grow_request_charge(charge, kCopies * bytes, "standard input");
  }
  if (interrupts.pending()) return;
  text = without_last_newlines(std::string(without_byte_order_mark(text)));
  tokenizing::require_utf8(text, "standard input");
  if (text.empty()) fail_input("standard input is empty: give a PROMPT, or chat from a terminal");
  chat.answer(text);
}

bool has_piped_input() {
  int waiting_bytes = 0;
  return !isatty(STDIN_FILENO) && ioctl(STDIN_FILENO, FIONREAD, &waiting_bytes) == 0 &&
         waiting_bytes > 0;
}

}  // namespace

int execute(RunOptions options) {
  Interrupts interrupts;
  std::vector<ImageInput> images = read_images(options);
  Runtime runtime(options.model.runtime);
  const std::unique_ptr<Engine> engine =
      load_unless_interrupted(runtime, options.model.engine, interrupts);
  if (interrupts.pending()) return interrupts.exit_status();

  Chat chat(*engine, options, interrupts, std::move(images));
  if (options.prompt) {
    if (has_piped_input()) log_warning("standard input is not read when PROMPT is given");
    chat.answer(*options.prompt);
  } else if (isatty(STDIN_FILENO)) {
    converse(chat, interrupts);
  } else {
    answer_piped_input(chat, *engine, interrupts);
  }
  return interrupts.pending() ? interrupts.exit_status() : 0;
}

}  // namespace plimsoll
