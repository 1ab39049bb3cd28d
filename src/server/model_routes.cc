#include "server/model_routes.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "engine/reasoning.h"
#include "server/common/json_shape.h"
#include "server/common/json_text.h"
#include "server/generation_reply.h"
#include "server/image_loading.h"
#include "server/prompt_encoder.h"
#include "server/request_memory.h"
#include "server/tenants.h"
#include "server/tokenize_reply.h"

namespace plimsoll {
namespace {

constexpr int kDefaultCompletionTokens = 16;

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
    Reading reading{model_.options,
                    model_.style,
                    model_.blank_template ? &*model_.blank_template : model_.style.chat_template(),
                    engine_.vocabulary_size(),
                    [this](int64_t bytes, std::string_view what) { memory_.add(bytes, what); },
                    shape_};
    request_ = parse_api_request(api, body, engine_.default_sampling(), reading);
    shape_ = reading.shape;
    request_.reply.ignored_fields = reading.ignored.list();
    model_.ignored_field_log.note(reading.ignored);
    std::string().swap(body);
    memory_.release(body_bytes + shape_.parser_bytes());
    check_model();
    if (!request_.images.empty())
      engine_.check_images(request_.images.size(), request_.images.front().input.place);
  }

  bool needs_network() const { return waits_for_network(request_.images); }

  void load(const std::function<bool()>& is_cancelled) {
    load_images(request_.images, engine_.image_sources(), memory_, is_cancelled);
  }

  // As in vLLM, the header wins over the field.
  void use_request_id(std::string_view id) {
    request_.reply.request_id = utf8_prefix(id, kMaxRequestIdBytes);
  }

  std::unique_ptr<http::Reply> tokenize() && {
    const int64_t buffer_bytes = WrittenReply::bytes_bound(1, longest_token_bytes());
    hold_for_reply(buffer_bytes);
    std::vector<TokenId> tokens = encoder_.encode(request_.prompts.front());
    reply_bytes_ += token_vector_bytes(tokens);
    // Parts with no image in them leave their placeholders as they are.
    const auto is_given = [](const ImagePart& image) {
      return image.input.file || !image.input.id.empty();
    };
    if (std::ranges::any_of(request_.images, is_given)) {
      tokens = engine_.prompt_with_images(
          {.prompt = std::move(tokens), .images = take_images(request_.images, memory_)});
      hold_for_reply(token_vector_bytes(tokens));
    }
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
    const int64_t choice_bytes =
        int64_t{sizeof(ChoiceProgress)} +
        (request_.reply.splits_messages() ? MessageSplitter::kBaseBytes : 0);
    const int64_t run_bytes = int64_t{sizeof(PromptRun)} + request_.sampling.n * choice_bytes;
    hold_for_reply(buffer_bytes + std::ssize(request_.prompts) * run_bytes +
                   request_.reply.tool_set_bytes);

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
    return std::make_unique<GenerationReply>(std::move(submission), engine_, model_.names.front(),
                                             take_reply_charge(), buffer_bytes);
  }

 private:
  int longest_token_bytes() const { return engine_.tokenizer().longest_token_bytes(); }

  void check_model() const {
    const std::optional<std::string>& name = request_.model;
    if (!name || name->empty() || std::ranges::count(model_.names, *name) > 0) return;
    refuse_unknown_model(*name, model_.names);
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

  std::string take_echo_text(Prompt& prompt, const std::vector<TokenId>& tokens) {
    if (auto* text = std::get_if<std::string>(&prompt); text != nullptr && !request_.truncation) {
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

  void truncate(const Truncation& truncation, std::vector<TokenId>& tokens) const {
    const SamplingParams& sampling = request_.sampling;
    const int usual_tokens = request_.reply.api == Api::kChat ? 1 : kDefaultCompletionTokens;
    const int reply_tokens =
        sampling.max_tokens.value_or(std::max(usual_tokens, sampling.min_tokens));
    const size_t kept =
        truncation.kept_tokens.value_or(std::max(engine_.plan().max_model_len - reply_tokens, 1));
    if (tokens.size() <= kept) return;
    if (!truncation.keeps_start)
      std::shift_left(tokens.begin(), tokens.end(),
                      std::ssize(tokens) - static_cast<int64_t>(kept));
    tokens.resize(kept);
  }

  void report_images(const std::vector<ImageReport>& images) {
    if (images.empty()) return;
    hold_for_reply(2 * std::ssize(images) * int64_t{sizeof(ImageReport)});
    request_.reply.images = images;
    if (const std::string scaling = describe_scaling(images); !scaling.empty())
      request_.reply.add_notice(scaling);
  }

  PromptRun submit(int index, const http::Waker& wake) {
    Prompt& prompt = request_.prompts[index];
    if (!request_.truncation) encoder_.check_could_fit(prompt);
    const Chat* chat = std::get_if<Chat>(&prompt);
    Request request{.prompt = encoder_.encode(prompt),
                    .sampling = request_.sampling,
                    .continues_text = chat == nullptr || chat->continue_final_message,
                    .cache_salt = request_.cache_salt,
                    .images = take_images(request_.images, memory_),
                    .background = request_.background};
    if (request_.truncation) truncate(*request_.truncation, request.prompt);
    ReplyParserOptions& parsing = request_.reply.parsing;
    parsing.starts_in_reasoning =
        mark_reasoning(request, chat ? chat->reasoning_format : model_.style.reasoning_format(),
                       chat != nullptr, engine_.tokenizer());
    for (const std::string_view marker : reply_markers(parsing.tool_format, parsing.reasoning)) {
      request.kept_markers.emplace_back(marker);
    }
    if (chat == nullptr && !request.sampling.max_tokens && request.images.empty()) {
      const int64_t room = engine_.plan().max_model_len - std::ssize(request.prompt);
      request.sampling.max_tokens = std::clamp<int64_t>(
          room, 1, std::max(kDefaultCompletionTokens, request.sampling.min_tokens));
    }
    const int64_t token_bytes = token_vector_bytes(request.prompt);
    PromptRun run{.generation = engine_.submit(std::move(request), wake),
                  .first_choice_index = index * request_.sampling.n,
                  .choices = std::vector<ChoiceProgress>(request_.sampling.n)};
    memory_.release(token_bytes);
    report_images(run.generation.images());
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
  PromptEncoder encoder_{model_, request_, shape_, memory_};
};

}  // namespace

std::unique_ptr<http::Reply> answer_model_request(Api api, const ServedModel& model,
                                                  FetchQueue& fetches, http::Request request,
                                                  const http::Waker& wake) {
  const auto preparation = std::make_shared<Preparation>(model, std::move(request.body_charge));
  preparation->parse(api, std::move(request.body));
  if (const auto id = request.header("x-request-id")) preparation->use_request_id(*id);
  const auto finish = [api, preparation](const http::Waker& waker,
                                         const std::function<bool()>& is_cancelled) {
    preparation->load(is_cancelled);
    if (api == Api::kTokenize) return std::move(*preparation).tokenize();
    if (api == Api::kDetokenize) return std::move(*preparation).detokenize();
    return std::move(*preparation).generate(waker);
  };
  return preparation->needs_network() ? fetches.answer(wake, finish)
                                      : finish(wake, [] { return false; });
}

}  // namespace plimsoll
