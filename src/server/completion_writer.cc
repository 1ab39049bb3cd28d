#include "server/completion_writer.h"

#include <ctime>

#include "server/common/json_text.h"
#include "server/written_reply.h"

namespace plimsoll {
namespace {

constexpr std::string_view kStreamEnd = "data: [DONE]\n\n";
constexpr std::string_view kUnfinishedChoiceEnd = R"(,"logprobs":null,"finish_reason":null}])";

std::string make_opening(const ReplyOptions& options, std::string_view model) {
  const bool is_chat = options.api == Api::kChat;
  const char* chat_object = options.stream ? "chat.completion.chunk" : "chat.completion";
  const std::string id = fmt::format("{}-{}", is_chat ? "chatcmpl" : "cmpl",
                                     options.request_id.empty() ? random_id() : options.request_id);
  return fmt::format(R"({}{{"id":{},"object":"{}","created":{},"model":{},"choices":[)",
                     options.stream ? "data: " : "", json_string(id),
                     is_chat ? chat_object : "text_completion", std::time(nullptr),
                     json_string(model));
}

MessageView message_of(const PromptRun& run, const ChoiceProgress& choice) {
  MessageView message{.choice_index = choice.output.index, .content = choice.output.text};
  if (!choice.has_begun) message.echo = run.echo_text;
  if (choice.splitter) {
    const ReplyDelta& parts = choice.splitter->parts();
    message.content = parts.content;
    message.reasoning = parts.reasoning;
    message.calls = parts.tool_calls;
  }
  return message;
}

}  // namespace

CompletionWriter::CompletionWriter(const ReplyOptions& options, const Tokenizer& tokenizer,
                                   std::string_view model, std::string_view role, std::string& out)
    : options_(options),
      out_(out),
      logprobs_(tokenizer, options.return_tokens_as_token_ids, out),
      messages_(options, role, out),
      opening_(make_opening(options, model)) {}

bool CompletionWriter::has_news(const ChoiceProgress& choice) const {
  const ChoiceOutput& output = choice.output;
  if (output.finish_reason || !output.text.empty()) return true;
  if (choice.splitter && !choice.splitter->parts().empty()) return true;
  // Tokens whose text the splitter holds back or hides are news only to those who list them.
  const bool is_listed = options_.logprobs || options_.return_token_ids;
  return !output.tokens.empty() && (!choice.splitter || !choice.has_begun || is_listed);
}

Writing CompletionWriter::write_whole(std::span<PromptRun> runs) {
  out_ += opening_;
  size_t written_count = 0;
  for (PromptRun& run : runs) {
    for (ChoiceProgress& choice : run.choices) {
      append_separator(written_count++, out_);
      co_yield write_choice(run, choice);
    }
  }
  out_ += ']';
  append_total_usage(runs);
  co_yield write_scaled_images();
  if (is_chat()) co_yield write_prompt_members(runs.front());
  out_ += '}';
}

Writing CompletionWriter::write_events(PromptRun& run) {
  for (ChoiceProgress& choice : run.choices) {
    if (has_news(choice)) co_yield write_event(run, choice);
  }
}

Writing CompletionWriter::write_event(PromptRun& run, ChoiceProgress& choice) {
  // The role waits for the first token, because clients time that by the first event.
  if (is_chat() && !choice.has_begun) co_yield write_role_event(run, choice);
  if (choice.splitter) co_yield write_early_calls(run, choice);
  choice.token_count += std::ssize(choice.output.tokens);
  out_ += opening_;
  co_yield write_choice(run, choice);
  out_ += ']';
  co_yield write_scaled_images();
  append_event_end(run, choice);
  choice.has_begun = true;
  choice.output = ChoiceOutput{.index = choice.output.index};
  if (choice.splitter) choice.splitter->parts() = {};
}

// Some clients read only the first call of an event, and OpenAI's misses the end of a call that
// begins in the last. So such calls get events of their own.
Writing CompletionWriter::write_early_calls(PromptRun& run, ChoiceProgress& choice) {
  ReplyDelta& parts = choice.splitter->parts();
  const int64_t count = std::ssize(parts.tool_calls) - (choice.output.finish_reason ? 0 : 1);
  if (count <= 0) co_return;
  for (int64_t at = 0; at < count; ++at) {
    MessageView message = at == 0 ? message_of(run, choice) : MessageView{choice.output.index};
    message.calls = std::span(parts.tool_calls).subspan(at, 1);
    out_.append(opening_).append(R"({"index":)");
    append_integer(choice.output.index, out_);
    co_yield messages_.write(message);
    out_ += kUnfinishedChoiceEnd;
    append_event_end(run, choice);
  }
  choice.has_begun = true;
  parts.reasoning.clear();
  parts.content.clear();
  parts.tool_calls.erase(parts.tool_calls.begin(), parts.tool_calls.begin() + count);
}

Writing CompletionWriter::write_role_event(PromptRun& run, ChoiceProgress& choice) {
  out_ += opening_;
  out_ += R"({"index":)";
  append_integer(choice.output.index, out_);
  messages_.append_role();
  out_ += kUnfinishedChoiceEnd;
  co_yield write_prompt_members(run);
  append_event_end(run, choice);
}

void CompletionWriter::append_event_end(const PromptRun& run, const ChoiceProgress& choice) {
  if (options_.include_usage && options_.continuous_usage_stats) {
    append_usage(std::ssize(run.generation.prompt()), choice.token_count, run.cached_tokens);
  }
  out_ += "}\n\n";
}

Writing CompletionWriter::write_stream_end(std::span<const PromptRun> runs) {
  if (options_.include_usage) {
    out_ += opening_;
    out_ += ']';
    append_total_usage(runs);
    out_ += "}\n\n";
  }
  out_ += kStreamEnd;
  co_return;
}

Writing CompletionWriter::write_stream_error(std::string error_body) {
  out_.append("data: ").append(error_body).append("\n\n").append(kStreamEnd);
  co_return;
}

Writing CompletionWriter::write_choice(PromptRun& run, ChoiceProgress& choice) {
  const ChoiceOutput& output = choice.output;
  const MessageView message = message_of(run, choice);
  out_ += R"({"index":)";
  append_integer(run.first_choice_index + output.index, out_);
  if (is_chat()) {
    co_yield messages_.write(message);
  } else {
    out_ += R"(,"text":)";
    co_yield write_string(message.echo, message.content, out_);
  }
  out_ += R"(,"logprobs":)";
  if (options_.logprobs) {
    co_yield write_logprobs(run, choice);
  } else {
    out_ += "null";
  }
  co_yield write_ending(choice);
  if (options_.return_token_ids) {
    out_ += R"(,"token_ids":)";
    co_yield write_token_ids(output.tokens, out_);
  }
  if (!is_chat() && !choice.has_begun) co_yield write_prompt_members(run);
  out_ += '}';
}

Writing CompletionWriter::write_logprobs(PromptRun& run, ChoiceProgress& choice) {
  ScoredTokens tokens{.output = choice.output.tokens,
                      .output_scores = &choice.output.logprobs,
                      .top_count = options_.logprobs.value_or(0)};
  if (is_chat()) return logprobs_.write_for_chat(tokens);
  if (options_.echo && !choice.has_begun) {
    tokens.prompt = run.generation.prompt();
    tokens.prompt_scores = &run.prompt_logprobs;
  }
  return logprobs_.write_for_completion(tokens, choice.text_offset);
}

std::string_view CompletionWriter::finish_reason_json(const ChoiceProgress& choice) const {
  if (!choice.output.finish_reason) return "null";
  if (choice.output.finish_reason == FinishReason::kLength) return R"("length")";
  if (!choice.splitter || !choice.splitter->has_whole_calls()) return R"("stop")";
  return options_.uses_function_call ? R"("function_call")" : R"("tool_calls")";
}

Writing CompletionWriter::write_ending(const ChoiceProgress& choice) {
  const ChoiceOutput& output = choice.output;
  out_.append(R"(,"finish_reason":)").append(finish_reason_json(choice));
  out_ += R"(,"stop_reason":)";
  if (output.stop_string) {
    co_yield write_string(*output.stop_string, "", out_);
  } else if (output.stop_token) {
    append_integer(*output.stop_token, out_);
  } else {
    out_ += "null";
  }
}

Writing CompletionWriter::write_prompt_members(PromptRun& run) {
  if (options_.prompt_logprobs) {
    const ScoredTokens tokens{.prompt = run.generation.prompt(),
                              .prompt_scores = &run.prompt_logprobs,
                              .top_count = *options_.prompt_logprobs};
    out_ += R"(,"prompt_logprobs":)";
    co_yield logprobs_.write_for_prompt(tokens);
  }
  if (options_.return_token_ids) {
    out_ += R"(,"prompt_token_ids":)";
    co_yield write_token_ids(run.generation.prompt(), out_);
  }
}

void CompletionWriter::append_usage(int64_t prompt_tokens, int64_t completion_tokens,
                                    int64_t cached_tokens) {
  out_ += fmt::format(R"(,"usage":{{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{},)"
                      R"("prompt_tokens_details":{{"cached_tokens":{})",
                      prompt_tokens, completion_tokens, prompt_tokens + completion_tokens,
                      cached_tokens);
  int64_t image_tokens = 0;
  for (const ImageReport& image : options_.images) image_tokens += image.tokens;
  if (image_tokens > 0) out_ += fmt::format(R"(,"image_tokens":{})", image_tokens);
  out_ += "}}";
}

// Only the first time, which in a stream is the first event with output.
Writing CompletionWriter::write_scaled_images() {
  if (std::exchange(has_listed_images_, true)) co_return;
  size_t listed_count = 0;
  for (size_t index = 0; index < options_.images.size(); ++index) {
    const ImageReport& image = options_.images[index];
    if (!image.was_scaled_down()) continue;
    out_ += listed_count++ == 0 ? R"(,"scaled_images":[)" : ",";
    out_ += fmt::format(
        R"({{"index":{},"original_width":{},"original_height":{},"width":{},"height":{},)"
        R"("tokens":{},"unscaled_tokens":{}}})",
        index, image.original.width, image.original.height, image.scaled.width, image.scaled.height,
        image.tokens, image.unscaled_tokens);
    co_yield kPause;
  }
  if (listed_count > 0) out_ += ']';
}

void CompletionWriter::append_total_usage(std::span<const PromptRun> runs) {
  int64_t prompt_tokens = 0;
  int64_t completion_tokens = 0;
  int64_t cached_tokens = 0;
  for (const PromptRun& run : runs) {
    prompt_tokens += std::ssize(run.generation.prompt());
    cached_tokens += run.cached_tokens;
    for (const ChoiceProgress& choice : run.choices) {
      completion_tokens += choice.token_count + std::ssize(choice.output.tokens);
    }
  }
  append_usage(prompt_tokens, completion_tokens, cached_tokens);
}

}  // namespace plimsoll
