#include "server/api_request.h"

#include <algorithm>
#include <utility>

#include "base/json.h"
#include "server/call_plan.h"
#include "server/chat_fields.h"
#include "server/common/api_error.h"
#include "server/fields.h"
#include "server/format_fields.h"
#include "server/image_fields.h"
#include "server/prompt_fields.h"
#include "server/sampling_fields.h"
#include "server/unsupported_fields.h"

namespace plimsoll {
namespace {

void read_streaming(Fields& fields, Reading& reading, ReplyOptions& reply) {
  reply.include_usage = reply.continuous_usage_stats = reading.options.force_include_usage;
  set_if_given(reply.stream, fields.boolean("stream"));
  Json* object = fields.find("stream_options");
  if (object == nullptr) return;
  if (!reply.stream) refuse_field("stream_options", "needs 'stream' to be true");
  Fields options(*object, "stream_options");
  reply.include_usage |= options.boolean("include_usage").value_or(false);
  reply.continuous_usage_stats |= options.boolean("continuous_usage_stats").value_or(false);
  options.accept("include_obfuscation");
  options.finish(reading.ignored);
}

void read_logprobs(Fields& fields, int max_logprobs, ReplyOptions& reply,
                   SamplingParams& sampling) {
  if (reply.api == Api::kChat) {
    const int top_count = fields.integer("top_logprobs", 0, max_logprobs).value_or(0);
    if (fields.boolean("logprobs").value_or(false)) reply.logprobs = top_count;
    if (top_count > 0 && !reply.logprobs) {
      refuse_field("top_logprobs", "needs 'logprobs' to be true");
    }
  } else {
    reply.logprobs = fields.integer("logprobs", 0, max_logprobs);
  }
  reply.prompt_logprobs = fields.integer("prompt_logprobs", 0, max_logprobs);
  if (reply.prompt_logprobs && reply.stream) {
    refuse_field("prompt_logprobs", "is not available in a stream; set 'stream' to false");
  }
  sampling.logprobs = reply.logprobs;
  // A chat's own logprobs have no place for the prompt's.
  if (reply.api == Api::kChat && reply.echo && !reply.stream && !reply.prompt_logprobs) {
    reply.prompt_logprobs = reply.logprobs;
  }
  sampling.prompt_logprobs = reply.prompt_logprobs;
  if (reply.api == Api::kCompletions && reply.echo) {
    sampling.prompt_logprobs = std::max(reply.prompt_logprobs, reply.logprobs);
  }
}

void read_max_tokens(Fields& fields, const ReplyOptions& reply, SamplingParams& sampling) {
  if (reply.api == Api::kCompletions) sampling.max_tokens.reset();
  // Without output, only the prompt can be wanted.
  const int lowest = reply.echo || reply.prompt_logprobs ? 0 : 1;
  for (const std::string_view name : {"max_tokens", "max_completion_tokens"}) {
    if (const std::optional<int> count = fields.integer(name, lowest)) sampling.max_tokens = count;
  }
}

void read_truncation(Fields& fields, ApiRequest& request) {
  const std::optional<int> count = fields.integer("truncate_prompt_tokens", -1);
  const bool keeps_start = fields.one_of("truncation_side", {"left", "right"}) == "right";
  if (!count) return;
  if (*count == 0) refuse_field("truncate_prompt_tokens", "must be -1 or at least 1, not 0");
  if (!request.images.empty()) {
    refuse_field("truncate_prompt_tokens",
                 "could cut an image in two; images are scaled to fit instead");
  }
  request.truncation = Truncation{*count > 0 ? count : std::nullopt, keeps_start};
}

void read_request_id(Fields& fields, ReplyOptions& reply) {
  reply.request_id = fields.string("request_id").value_or("");
  if (reply.request_id.size() > kMaxRequestIdBytes) {
    refuse_field("request_id", fmt::format("is longer than {} bytes", kMaxRequestIdBytes));
  }
}

void drop_idle_thinking_budget(Reading& reading, ApiRequest& request) {
  const Chat* chat = std::get_if<Chat>(&request.prompts.front());
  const ReasoningFormat format = chat ? chat->reasoning_format : reading.style.reasoning_format();
  if (format != ReasoningFormat::kNone || !request.sampling.thinking_token_budget) return;
  request.sampling.thinking_token_budget.reset();
  reading.ignored.add("thinking_token_budget", "has no effect: there is no reasoning parser");
}

void refuse_chat_inputs(Fields& fields) {
  for (const std::string_view name : {"tools", "functions", "documents", "chat_template"}) {
    refuse_unless_harmless(fields, name, "[[]]", "it goes with 'messages', not with 'prompt'");
  }
}

void read_images(Fields& fields, bool is_chat, Reading& reading, ApiRequest& request) {
  if (is_chat) {
    refuse_unless_harmless(fields, "images", "[[]]",
                           "put each into a message's content, as an image_url part");
  } else {
    read_prompt_images(fields, reading);
  }
  request.background = read_image_settings(fields, reading);
  request.images = std::move(reading.images);
  if (!request.images.empty() && request.prompts.size() > 1) {
    refuse_field("images", "goes with one prompt; send a request for each");
  }
}

void read_generation(Fields& fields, Reading& reading, ApiRequest& request) {
  ReplyOptions& reply = request.reply;
  set_if_given(reply.echo, fields.boolean("echo"));
  set_if_given(reply.return_token_ids, fields.boolean("return_token_ids"));
  reply.return_tokens_as_token_ids = fields.boolean("return_tokens_as_token_ids")
                                         .value_or(reading.options.return_tokens_as_token_ids);
  request.cache_salt = fields.string("cache_salt").value_or("");
  read_streaming(fields, reading, reply);
  read_sampling(fields, reading.vocabulary_size, request.sampling);
  request.sampling.format = read_format(fields, reading);
  read_truncation(fields, request);
  read_request_id(fields, reply);
  if (const Chat* chat = std::get_if<Chat>(&request.prompts.front())) {
    reply.parsing.reasoning = chat->reasoning_format;
    set_if_given(reply.includes_reasoning, fields.boolean("include_reasoning"));
    plan_calls(*chat, reading, request.sampling.format, reply);
  }
  drop_idle_thinking_budget(reading, request);
  read_logprobs(fields, reading.options.max_logprobs, reply, request.sampling);
  read_max_tokens(fields, reply, request.sampling);
  if (std::ssize(request.prompts) * request.sampling.n > kMaxChoices) {
    refuse_field("n", fmt::format("is {} for each of {} prompts, but a request may have at most {} "
                                  "choices; split it",
                                  request.sampling.n, request.prompts.size(), kMaxChoices));
  }
}

}  // namespace

void ReplyOptions::add_notice(std::string_view notice) {
  if (notices.find(notice) != std::string::npos) return;
  notices.append(notices.empty() ? "" : "; ").append(notice);
}

ApiRequest parse_api_request(Api api, std::string_view body, const SamplingParams& defaults,
                             Reading& reading) {
  const int vocabulary_size = reading.vocabulary_size;
  Json tree = parse_json(body, "the request body");
  Fields fields(tree, "");
  screen_fields(fields);

  ApiRequest request{.model = fields.string("model"), .sampling = defaults, .reply = {.api = api}};
  if (api == Api::kDetokenize) {
    request.prompts.emplace_back(to_token_ids(fields.require("tokens"), "tokens", vocabulary_size));
    request.sampling.skip_special_tokens = fields.boolean("skip_special_tokens").value_or(false);
    fields.finish(reading.ignored);
    return request;
  }
  const bool is_chat =
      api == Api::kChat || (api == Api::kTokenize && fields.find("messages") != nullptr);
  if (is_chat) {
    request.prompts.emplace_back(read_chat(fields, reading, request.reply));
  } else if (api == Api::kTokenize) {
    request.prompts.emplace_back(take_string(fields.require("prompt"), "prompt"));
  } else {
    request.prompts = read_prompts(fields, vocabulary_size);
  }
  if (!is_chat) refuse_chat_inputs(fields);
  read_images(fields, is_chat, reading, request);
  request.add_special_tokens = fields.boolean("add_special_tokens").value_or(!is_chat);

  if (api == Api::kTokenize) {
    set_if_given(request.reply.return_token_strs, fields.boolean("return_token_strs"));
  } else {
    read_generation(fields, reading, request);
  }
  fields.finish(reading.ignored);
  return request;
}

}  // namespace plimsoll
