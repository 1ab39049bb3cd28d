#include "server/unsupported_fields.h"

#include <algorithm>

#include "base/json.h"
#include "server/common/api_error.h"

namespace plimsoll {
namespace {

// A field that asks for something missing, unless it has a value that asks for nothing.
struct Unsupported {
  std::string_view name;
  std::string_view harmless_values;
  std::string_view advice;
};

constexpr std::string_view kTextOnly = "only text is written";
constexpr std::string_view kMisplacedImage =
    "put each image into a message's content, as an image_url part";
constexpr std::string_view kMisplacedFormat = "put it in 'structured_outputs'";

constexpr Unsupported kUnsupported[] = {
    {"web_search_options", "[]", "offer the model a search function in 'tools'"},
    {"moderation", "[]", "there is no moderation model"},
    {"guided_whitespace_pattern", "[]", "set 'structured_outputs.disable_any_whitespace'"},
    {"guided_decoding", "[{}]", kMisplacedFormat},
    {"grammar", R"([""])", kMisplacedFormat},
    {"ebnf", R"([""])", "put it in 'structured_outputs.grammar'"},
    {"regex", R"([""])", kMisplacedFormat},
    {"json_schema", "[{}]", "put it in 'response_format'"},
    {"logits_processors", "[[]]", "use logit_bias"},
    {"logprob_token_ids", "[[]]", "ask for the likeliest tokens instead"},
    {"repetition_detection", "[{}]", "use the penalties and max_tokens"},
    {"best_of", "[1]", "use n with logprobs, and choose among the replies"},
    {"use_beam_search", "[false]", "there is no beam search"},
    {"length_penalty", "[1]", "there is no beam search"},
    {"suffix", R"([""])", "put the model's own fill-in-the-middle tokens in the prompt"},
    {"priority", "[0]", "requests are served in the order in which they arrive"},
    {"prompt_embeds", "[]", "send text or token ids"},
    {"vllm_xargs", "[{}]", "there are no plug-ins to read it"},
    {"kv_transfer_params", "[{}]", "caches are not moved between servers"},
    {"lora_path", R"([""])", "merge the adapter into the model"},
    {"modalities", R"([["text"]])", kTextOnly},
    {"audio", "[]", kTextOnly},
    {"multi_modal_data", "[{}]", kMisplacedImage},
    {"mm_data", "[{}]", kMisplacedImage},
    {"image", "[]", kMisplacedImage},
    {"image_url", "[]", kMisplacedImage},
    {"image_data", "[]", kMisplacedImage},
    {"max_pixels", "[]", "put it in 'mm_processor_kwargs', or beside an image_url"},
    {"min_pixels", "[]", "put it in 'mm_processor_kwargs', or beside an image_url"},
};

// Labels, and hints about speed or price. As in vLLM, the last does nothing to a tokenizer.json.
constexpr std::string_view kHarmless[] = {"user",
                                          "metadata",
                                          "safety_identifier",
                                          "service_tier",
                                          "prediction",
                                          "prompt_cache_key",
                                          "prompt_cache_options",
                                          "prompt_cache_retention",
                                          "spaces_between_special_tokens"};

}  // namespace

void refuse_unless_harmless(Fields& fields, std::string_view name, std::string_view harmless_values,
                            std::string_view advice) {
  const Json* value = fields.find(name);
  if (value == nullptr) return;
  const Json harmless = parse_json(harmless_values, name);
  if (std::find(harmless.begin(), harmless.end(), *value) == harmless.end()) {
    refuse_field(fields.path_of(name), fmt::format("is not supported: {}", advice));
  }
}

void screen_fields(Fields& fields) {
  for (const Unsupported& field : kUnsupported) {
    refuse_unless_harmless(fields, field.name, field.harmless_values, field.advice);
  }
  for (const std::string_view name : kHarmless) fields.accept(name);
  if (const Json* store = fields.peek("store"); store != nullptr && *store == false) {
    fields.accept("store");
  }
}

}  // namespace plimsoll
