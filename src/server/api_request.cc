#include "server/api_request.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/json.h"
#include "device/batch.h"
#include "server/api_error.h"
#include "server/fields.h"
#include "server/prompt_fields.h"

namespace plimsoll {
namespace {

// A field that asks for something missing, unless it has a value that asks for nothing.
struct Unsupported {
  std::string_view name;
  std::string_view harmless_values;  // a JSON array
  std::string_view advice;
};

constexpr std::string_view kNoTools = "tool calls are not available";
constexpr std::string_view kNoConstraints = "output cannot be constrained";
constexpr std::string_view kTextOnly = "only text is read and written";

constexpr Unsupported kUnsupported[] = {
    {"tools", "[[]]", kNoTools},
    {"tool_choice", R"(["none","auto"])", kNoTools},
    {"functions", "[[]]", kNoTools},
    {"function_call", R"(["none","auto"])", kNoTools},
    {"web_search_options", "[]", kNoTools},
    {"response_format", R"([{"type":"text"}])", kNoConstraints},
    {"structured_outputs", "[{}]", kNoConstraints},
    {"structural_tag", "[]", kNoConstraints},
    {"guided_json", "[]", kNoConstraints},
    {"guided_regex", "[]", kNoConstraints},
    {"guided_choice", "[]", kNoConstraints},
    {"guided_grammar", "[]", kNoConstraints},
    {"guided_decoding_backend", "[]", kNoConstraints},
    {"guided_whitespace_pattern", "[]", kNoConstraints},
    {"allowed_token_ids", "[]", "use logit_bias"},
    {"bad_words", "[[]]", "use logit_bias"},
    {"logits_processors", "[[]]", "use logit_bias"},
    {"logprob_token_ids", "[]", "ask for the likeliest tokens instead"},
    {"best_of", "[1]", "use n with logprobs, and choose among the replies"},
    {"use_beam_search", "[false]", "there is no beam search"},
    {"length_penalty", "[1]", "there is no beam search"},
    {"suffix", R"([""])", "put the model's own fill-in-the-middle tokens in the prompt"},
    {"truncate_prompt_tokens", "[]", "shorten the prompt; /tokenize counts its tokens"},
    {"chat_template", "[]", "start the server with --chat-template"},
    {"documents", "[[]]", "pass it in chat_template_kwargs"},
    {"reasoning_effort", "[]", "pass the template's own switch in chat_template_kwargs"},
    {"thinking_token_budget", "[]", "use max_tokens"},
    {"include_reasoning", "[true]", "reasoning is not split from the content"},
    {"priority", "[0]", "requests are served in the order in which they arrive"},
    {"prompt_embeds", "[]", "send text or token ids"},
    {"modalities", R"([["text"]])", kTextOnly},
    {"audio", "[]", kTextOnly},
    {"multi_modal_data", "[{}]", kTextOnly},
    {"mm_data", "[{}]", kTextOnly},
    {"mm_processor_kwargs", "[{}]", kTextOnly},
    {"media_io_kwargs", "[{}]", kTextOnly},
};

void refuse_unsupported(Fields& fields) {
  for (const Unsupported& field : kUnsupported) {
    const Json* value = fields.find(field.name);
    if (value == nullptr) continue;
    const Json harmless = parse_json(field.harmless_values, field.name);
    if (std::find(harmless.begin(), harmless.end(), *value) == harmless.end()) {
      refuse_field(field.name, fmt::format("is not supported: {}", field.advice));
    }
  }
}

template <typename Value>
void set_if_given(Value& target, std::optional<Value> given) {
  if (given) target = *given;
}

void read_seed(Fields& fields, SamplingParams& sampling) {
  const Json* seed = fields.find("seed");
  if (seed == nullptr) return;
  if (!seed->is_number_integer()) refuse_type(*seed, "seed", "a 64-bit integer");
  sampling.seed = seed->get<uint64_t>();
}

void read_logit_bias(Fields& fields, int vocabulary_size, SamplingParams& sampling) {
  const Json* biases = fields.find("logit_bias");
  if (biases == nullptr) return;
  if (!biases->is_object()) refuse_type(*biases, "logit_bias", "an object");
  for (const auto& [key, bias] : biases->get_ref<const Json::object_t&>()) {
    TokenId token = 0;
    const auto [end, problem] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (problem != std::errc() || end != key.data() + key.size() || token < 0 ||
        token >= vocabulary_size) {
      refuse_field("logit_bias", fmt::format("has the key '{:.40}', which is not a token id from "
                                             "0 to {}",
                                             key, vocabulary_size - 1));
    }
    sampling.logit_bias.emplace_back(token, to_number(bias, "logit_bias." + key));
  }
}

void read_stops(Fields& fields, int vocabulary_size, SamplingParams& sampling) {
  if (Json* stop = fields.find("stop"); stop != nullptr && stop->is_array()) {
    sampling.stop.reserve(stop->size());
    for (Json& text : *stop) {
      sampling.stop.push_back(take_string(text, fmt::format("stop[{}]", sampling.stop.size())));
    }
  } else if (stop != nullptr) {
    if (!stop->is_string()) refuse_type(*stop, "stop", "a string or an array of strings");
    sampling.stop.push_back(take_string(*stop, "stop"));
  }
  if (const Json* tokens = fields.find("stop_token_ids")) {
    sampling.stop_token_ids = to_token_ids(*tokens, "stop_token_ids", vocabulary_size);
  }
}

void read_sampling(Fields& fields, int vocabulary_size, SamplingParams& sampling) {
  set_if_given(sampling.n, fields.integer("n", 1, kMaxChoices));
  set_if_given(sampling.temperature, fields.number("temperature"));
  set_if_given(sampling.top_p, fields.number("top_p"));
  set_if_given(sampling.top_k, fields.integer("top_k", -1));
  set_if_given(sampling.min_p, fields.number("min_p"));
  set_if_given(sampling.presence_penalty, fields.number("presence_penalty"));
  set_if_given(sampling.frequency_penalty, fields.number("frequency_penalty"));
  set_if_given(sampling.repetition_penalty, fields.number("repetition_penalty"));
  set_if_given(sampling.min_tokens, fields.integer("min_tokens", 0));
  set_if_given(sampling.ignore_eos, fields.boolean("ignore_eos"));
  set_if_given(sampling.skip_special_tokens, fields.boolean("skip_special_tokens"));
  set_if_given(sampling.include_stop_str_in_output, fields.boolean("include_stop_str_in_output"));
  read_seed(fields, sampling);
  read_logit_bias(fields, vocabulary_size, sampling);
  read_stops(fields, vocabulary_size, sampling);
}

void read_streaming(Fields& fields, ReplyOptions& reply) {
  set_if_given(reply.stream, fields.boolean("stream"));
  Json* object = fields.find("stream_options");
  if (object == nullptr) return;
  if (!reply.stream) refuse_field("stream_options", "needs 'stream' to be true");
  Fields options(*object, "stream_options");
  set_if_given(reply.include_usage, options.boolean("include_usage"));
  set_if_given(reply.continuous_usage_stats, options.boolean("continuous_usage_stats"));
  options.list_unread(reply.ignored_fields);
}

void read_logprobs(Fields& fields, ReplyOptions& reply, SamplingParams& sampling) {
  if (reply.api == Api::kChat) {
    const int top_count = fields.integer("top_logprobs", 0, kMaxTopLogprobs).value_or(0);
    if (fields.boolean("logprobs").value_or(false)) reply.logprobs = top_count;
    if (top_count > 0 && !reply.logprobs) {
      refuse_field("top_logprobs", "needs 'logprobs' to be true");
    }
  } else {
    reply.logprobs = fields.integer("logprobs", 0, kMaxTopLogprobs);
  }
  reply.prompt_logprobs = fields.integer("prompt_logprobs", 0, kMaxTopLogprobs);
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

void read_generation(Fields& fields, int vocabulary_size, ApiRequest& request) {
  ReplyOptions& reply = request.reply;
  set_if_given(reply.echo, fields.boolean("echo"));
  set_if_given(reply.return_token_ids, fields.boolean("return_token_ids"));
  set_if_given(reply.return_tokens_as_token_ids, fields.boolean("return_tokens_as_token_ids"));
  request.cache_salt = fields.string("cache_salt").value_or("");
  read_streaming(fields, reply);
  read_sampling(fields, vocabulary_size, request.sampling);
  read_logprobs(fields, reply, request.sampling);
  read_max_tokens(fields, reply, request.sampling);
  if (std::ssize(request.prompts) * request.sampling.n > kMaxChoices) {
    refuse_field("n", fmt::format("is {} for each of {} prompts, but a request may have at most {} "
                                  "choices; split it",
                                  request.sampling.n, request.prompts.size(), kMaxChoices));
  }
}

}  // namespace

ApiRequest parse_api_request(Api api, std::string_view body, const SamplingParams& defaults,
                             int vocabulary_size) {
  Json tree = parse_json(body, "the request body");
  Fields fields(tree, "");
  refuse_unsupported(fields);

  ApiRequest request{.model = fields.string("model"), .sampling = defaults, .reply = {.api = api}};
  if (api == Api::kDetokenize) {
    request.prompts.emplace_back(to_token_ids(fields.require("tokens"), "tokens", vocabulary_size));
    request.sampling.skip_special_tokens = fields.boolean("skip_special_tokens").value_or(false);
    fields.list_unread(request.reply.ignored_fields);
    return request;
  }
  const bool is_chat =
      api == Api::kChat || (api == Api::kTokenize && fields.find("messages") != nullptr);
  if (is_chat) {
    request.prompts.emplace_back(read_chat(fields));
  } else if (api == Api::kTokenize) {
    request.prompts.emplace_back(take_string(fields.require("prompt"), "prompt"));
  } else {
    request.prompts = read_prompts(fields, vocabulary_size);
  }
  request.add_special_tokens = fields.boolean("add_special_tokens").value_or(!is_chat);

  if (api == Api::kTokenize) {
    set_if_given(request.reply.return_token_strs, fields.boolean("return_token_strs"));
  } else {
    read_generation(fields, vocabulary_size, request);
  }
  fields.list_unread(request.reply.ignored_fields);
  return request;
}

}  // namespace plimsoll
