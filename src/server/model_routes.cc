#include "server/model_routes.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/byte_size.h"
#include "base/log.h"
#include "server/generation_reply.h"
#include "server/json_shape.h"
#include "server/request_memory.h"
#include "server/tokenize_reply.h"

namespace plimsoll {
namespace {

constexpr int kDefaultCompletionTokens = 16;

// Twice what ChatRenderOptions asks for, since templates differ.
int64_t rendering_bytes_bound(const JsonShape& shape) {
  return 2 * (8 * shape.string_bytes + 512 * shape.values + 256 * kKiB);
}

// Takes one request from its body to its Reply, holding a charge for each stage while it lasts.
class Preparation {
 public:
  Preparation(const ServedModel& model, Reservation body_charge)
      : model_(model), engine_(model.engine), memory_(engine_, std::move(body_charge)) {}

  void parse(Api api, std::string body) {
    const int64_t body_bytes = memory_.bytes();
    shape_ = measure_json(body);
    try {
      memory_.add(shape_.tree_bytes() + shape_.parser_bytes(), "parsing the request body");
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kDoesNotFit) throw ApiError(413, error.what());
      throw;
    }
    Reading reading{model_.options, engine_.vocabulary_size(),
                    [this](int64_t bytes, std::string_view what) { memory_.add(bytes, what); },
                    shape_};
    request_ = parse_api_request(api, body, engine_.default_sampling(), reading);
    request_.reply.ignored_fields = reading.ignored.list();
    model_.ignored_field_log.note(reading.ignored);
    std::string().swap(body);
    memory_.release(body_bytes + shape_.parser_bytes());
    check_model();
  }

  std::unique_ptr<http::Reply> tokenize() && {
    const int64_t buffer_bytes = WrittenReply::bytes_bound(1, longest_token_bytes());
    hold_for_reply(buffer_bytes);
    std::vector<TokenId> tokens = encode(request_.prompts.front());
    reply_bytes_ += token_vector_bytes(tokens);
    ReplyOptions options = std::move(request_.reply);
    return std::make_unique<TokenizeReply>(std::move(tokens), std::move(options), engine_,
                                           take_reply_charge(), buffer_bytes);
  }

  std::unique_ptr<http::Reply> detokenize() && {
    const int64_t buffer_bytes = WrittenReply::bytes_bound(0, 0);
    hold_for_reply(buffer_bytes);
    std::string text = decode(std::get<std::vector<TokenId>>(request_.prompts.front()),
                              request_.sampling.skip_special_tokens);
    ReplyOptions options = std::move(request_.reply);
    return std::make_unique<DetokenizeReply>(std::move(text), std::move(options),
                                             take_reply_charge(), buffer_bytes);
  }

  std::unique_ptr<http::Reply> generate(const http::Waker& wake) && {
    validate(request_.sampling, engine_.vocabulary_size());
    const int shown_tokens =
        std::max(request_.reply.logprobs, request_.reply.prompt_logprobs).value_or(-1) + 1;
    const int64_t buffer_bytes = WrittenReply::bytes_bound(shown_tokens, longest_token_bytes());
    const int64_t run_bytes = sizeof(PromptRun) + request_.sampling.n * sizeof(ChoiceProgress);
    hold_for_reply(buffer_bytes + std::ssize(request_.prompts) * run_bytes);

    Submission submission;
    if (const Chat* chat = std::get_if<Chat>(&request_.prompts.front())) {
      submission.role = chat->reply_role;
    }
    submission.runs.reserve(request_.prompts.size());
    for (int index = 0; index < std::ssize(request_.prompts); ++index) {
      try {
        submission.runs.push_back(submit(index, wake));
      } catch (const Error& error) {
        if (request_.prompts.size() == 1) throw;
        const bool is_crowded = error.kind() == ErrorKind::kOverloaded && index > 0;
        fail(error.kind(), "prompt[{}] of {}: {}{}", index, request_.prompts.size(), error.what(),
             is_crowded ? "; fewer prompts in one request may fit" : "");
      }
    }
    submission.options = request_.reply;
    return std::make_unique<GenerationReply>(std::move(submission), engine_.tokenizer(),
                                             model_.names.front(), take_reply_charge(),
                                             buffer_bytes);
  }

 private:
  static int64_t token_vector_bytes(const std::vector<TokenId>& tokens) {
    return static_cast<int64_t>(tokens.capacity() * sizeof(TokenId));
  }

  int longest_token_bytes() const { return engine_.tokenizer().longest_token_bytes(); }

  void check_model() const {
    const std::optional<std::string>& name = request_.model;
    if (!name || name->empty() || std::ranges::count(model_.names, *name) > 0) return;
    throw ApiError(404,
                   fmt::format("The model `{:.200}` does not exist; this server has: {}", *name,
                               fmt::join(model_.names, ", ")),
                   "model");
  }

  void hold_for_reply(int64_t bytes) {
    memory_.add(bytes, "the reply");
    reply_bytes_ += bytes;
  }

  Reservation take_reply_charge() {
    {
      const ApiRequest dropped = std::move(request_);
    }
    return std::move(memory_).keep(reply_bytes_);
  }

  // Spares a text that is hopelessly long the time and the memory of tokenizing.
  void check_could_fit(const Prompt& prompt) const {
    int64_t bytes = 0;
    if (const auto* text = std::get_if<std::string>(&prompt)) bytes = std::ssize(*text);
    if (const auto* chat = std::get_if<Chat>(&prompt)) bytes = chat->content_bytes;
    const int max_model_len = engine_.plan().max_model_len;
    if (bytes <= int64_t{max_model_len} * longest_token_bytes()) return;
    fail(ErrorKind::kDoesNotFit,
         "this model's maximum context length is {} tokens, but the prompt's {} bytes make at "
         "least {}; shorten the prompt",
         max_model_len, bytes, (bytes - 1) / longest_token_bytes() + 1);
  }

  // The result stays charged, by token_vector_bytes().
  std::vector<TokenId> encode(Prompt& prompt) {
    const int64_t bytes_before = memory_.bytes();
    std::vector<TokenId> tokens;
    int64_t dropped_characters = 0;
    if (auto* ids = std::get_if<std::vector<TokenId>>(&prompt)) {
      tokens = std::move(*ids);
    } else if (const auto* text = std::get_if<std::string>(&prompt)) {
      memory_.add(Tokenizer::encoding_bytes_bound(std::ssize(*text)), "tokenizing the prompt");
      tokens = engine_.tokenizer().encode(*text, request_.add_special_tokens, &dropped_characters);
    } else {
      tokens = encode_chat(std::get<Chat>(prompt), dropped_characters);
    }
    if (dropped_characters > 0) report_dropped(dropped_characters);
    const int64_t excess_bytes = memory_.bytes() - bytes_before - token_vector_bytes(tokens);
    if (excess_bytes >= 0) {
      memory_.release(excess_bytes);
    } else {
      memory_.add(-excess_bytes, "the prompt's tokens");
    }
    return tokens;
  }

  void report_dropped(int64_t characters) {
    request_.reply.dropped_characters += characters;
    if (model_.has_warned_of_dropping.exchange(true)) return;
    log_warning(
        "this model has no token for {} of a prompt's characters, so they were left out; from "
        "now on only the response header X-Plimsoll-Dropped-Characters says so",
        characters);
  }

  std::vector<TokenId> encode_chat(const Chat& chat, int64_t& dropped_characters) {
    const ChatRenderOptions options{.add_generation_prompt = chat.add_generation_prompt,
                                    .continue_final_message = chat.continue_final_message,
                                    .variables = chat.variables.get(),
                                    .max_memory_bytes = rendering_bytes_bound(shape_)};
    memory_.add(options.max_memory_bytes, "rendering the messages");
    const std::vector<TextSpan> spans = engine_.render_chat(*chat.messages, options);
    memory_.add(Tokenizer::encoding_bytes_bound(text_bytes(spans)), "tokenizing the chat");
    return engine_.tokenizer().encode(spans, request_.add_special_tokens, &dropped_characters);
  }

  std::string take_echo_text(Prompt& prompt, const std::vector<TokenId>& tokens) {
    if (auto* text = std::get_if<std::string>(&prompt)) {
      hold_for_reply(static_cast<int64_t>(text->capacity()));
      return std::move(*text);
    }
    if (const auto* chat = std::get_if<Chat>(&prompt)) {
      hold_for_reply(std::ssize(chat->echo_text));
      return std::string(chat->echo_text);
    }
    return decode(tokens, false);
  }

  std::string decode(const std::vector<TokenId>& tokens, bool skip_special_tokens) {
    int64_t bytes = 0;
    for (const TokenId token : tokens) bytes += std::ssize(engine_.tokenizer().token_bytes(token));
    hold_for_reply(9 * bytes);  // a broken byte becomes three, in a string that doubles
    return engine_.tokenizer().decode(tokens, skip_special_tokens);
  }

  PromptRun submit(int index, const http::Waker& wake) {
    Prompt& prompt = request_.prompts[index];
    check_could_fit(prompt);
    const Chat* chat = std::get_if<Chat>(&prompt);
    Request request{.prompt = encode(prompt),
                    .sampling = request_.sampling,
                    .continues_text = chat == nullptr || chat->continue_final_message,
                    .cache_salt = request_.cache_salt};
    if (chat == nullptr && !request.sampling.max_tokens) {
      const int64_t room = engine_.plan().max_model_len - std::ssize(request.prompt);
      request.sampling.max_tokens = std::clamp<int64_t>(
          room, 1, std::max(kDefaultCompletionTokens, request.sampling.min_tokens));
    }
    const int64_t token_bytes = token_vector_bytes(request.prompt);
    PromptRun run{.generation = engine_.submit(std::move(request), wake),
                  .first_choice_index = index * request_.sampling.n,
                  .choices = std::vector<ChoiceProgress>(request_.sampling.n)};
    memory_.release(token_bytes);
    for (int choice = 0; choice < request_.sampling.n; ++choice) {
      run.choices[choice].output.index = choice;
    }
    if (request_.reply.echo) run.echo_text = take_echo_text(prompt, run.generation.prompt());
    return run;
  }

  const ServedModel& model_;
  Engine& engine_;
  RequestMemory memory_;
  int64_t reply_bytes_ = 0;  // the part of the charge that lasts as long as the Reply
  JsonShape shape_;
  ApiRequest request_;
};

}  // namespace

std::unique_ptr<http::Reply> answer_model_request(Api api, const ServedModel& model,
                                                  http::Request request, const http::Waker& wake) {
  Preparation preparation(model, std::move(request.body_charge));
  preparation.parse(api, std::move(request.body));
  if (api == Api::kTokenize) return std::move(preparation).tokenize();
  if (api == Api::kDetokenize) return std::move(preparation).detokenize();
  return std::move(preparation).generate(wake);
}

}  // namespace plimsoll
