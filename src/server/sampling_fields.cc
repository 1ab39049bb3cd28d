#include "server/sampling_fields.h"

#include <algorithm>
#include <charconv>

#include "base/json.h"
#include "server/api_request.h"
#include "server/common/api_error.h"

namespace plimsoll {
namespace {

constexpr float kLargestBias = 100;

void read_seed(Fields& fields, SamplingParams& sampling) {
  const Json* seed = fields.find("seed");
  if (seed == nullptr) return;
  if (!seed->is_number_integer()) refuse_type(*seed, "seed", "a 64-bit integer");
  const bool asks_for_none = !seed->is_number_unsigned() && seed->get<int64_t>() == -1;
  if (!asks_for_none) sampling.seed = seed->get<uint64_t>();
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
    const float value = to_number(bias, "logit_bias." + key);
    sampling.logit_bias.emplace_back(token, std::clamp(value, -kLargestBias, kLargestBias));
  }
}

void read_stops(Fields& fields, int vocabulary_size, SamplingParams& sampling) {
  if (Json* stop = fields.find("stop"); stop != nullptr && stop->is_array()) {
    sampling.stop = take_strings(*stop, "stop");
  } else if (stop != nullptr) {
    if (!stop->is_string()) refuse_type(*stop, "stop", "a string or an array of strings");
    sampling.stop.push_back(take_string(*stop, "stop"));
  }
  if (const Json* tokens = fields.find("stop_token_ids")) {
    sampling.stop_token_ids = to_token_ids(*tokens, "stop_token_ids", vocabulary_size);
  }
}

void read_barred_tokens(Fields& fields, int vocabulary_size, SamplingParams& sampling) {
  if (const Json* tokens = fields.find("allowed_token_ids")) {
    sampling.allowed_token_ids = to_token_ids(*tokens, "allowed_token_ids", vocabulary_size);
    if (tokens->empty()) refuse_field("allowed_token_ids", "must not be empty");
  }
  if (Json* words = fields.find("bad_words"))
    sampling.bad_words = take_strings(*words, "bad_words");
}

}  // namespace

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
  read_barred_tokens(fields, vocabulary_size, sampling);
  // As in vLLM, -1 is no limit.
  if (const int budget = fields.integer("thinking_token_budget", -1).value_or(-1); budget >= 0) {
    sampling.thinking_token_budget = budget;
  }
}

}  // namespace plimsoll
