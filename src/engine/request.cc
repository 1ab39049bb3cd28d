#include "engine/request.h"

#include <cmath>

#include "base/byte_size.h"
#include "base/error.h"
#include "device/batch.h"

namespace plimsoll {
namespace {

constexpr int kMostChoices = 16384;
constexpr size_t kMostStops = 64;
constexpr size_t kLongestStopBytes = 4096;
constexpr size_t kMostBadWords = 4096;
constexpr size_t kLongestBadWordBytes = 256;
constexpr int64_t kLargestFormatBytes = 2 * kMiB;

template <typename Number>
void check_range(std::string_view field, Number value, Number lowest, Number highest) {
  if (!(value >= lowest && value <= highest)) {
    fail_input("{} is {}, but it must be from {} to {}", field, value, lowest, highest);
  }
}

template <typename Number>
void check_at_least(std::string_view field, Number value, Number lowest) {
  if (!(value >= lowest && std::isfinite(static_cast<double>(value)))) {
    fail_input("{} is {}, but it must be {} or more", field, value, lowest);
  }
}

void validate_token_rules(const SamplingParams& sampling, int vocabulary_size) {
  if (sampling.format && sampling.format->heap_bytes() > kLargestFormatBytes) {
    fail_input("the output format takes {}, but at most {} is compiled",
               format_byte_size(sampling.format->heap_bytes()),
               format_byte_size(kLargestFormatBytes));
  }
  if (sampling.allowed_token_ids) {
    if (sampling.allowed_token_ids->empty()) fail_input("allowed_token_ids is empty");
    for (const TokenId token : *sampling.allowed_token_ids) {
      check_range("a token in allowed_token_ids", token, 0, vocabulary_size - 1);
    }
  }
  check_range("the number of bad_words", sampling.bad_words.size(), size_t{0}, kMostBadWords);
  for (const std::string& word : sampling.bad_words) {
    check_range("the length of a string in bad_words", word.size(), size_t{1},
                kLongestBadWordBytes);
  }
  check_at_least("thinking_token_budget", sampling.thinking_token_budget.value_or(0), 0);
}

}  // namespace

void validate(const SamplingParams& sampling, int vocabulary_size) {
  check_range("n", sampling.n, 1, kMostChoices);
  check_at_least("temperature", sampling.temperature, 0.0F);
  if (!(sampling.top_p > 0 && sampling.top_p <= 1)) {
    fail_input("top_p is {}, but it must be above 0 and at most 1", sampling.top_p);
  }
  check_at_least("top_k", sampling.top_k, -1);
  check_range("min_p", sampling.min_p, 0.0F, 1.0F);
  check_range("presence_penalty", sampling.presence_penalty, -2.0F, 2.0F);
  check_range("frequency_penalty", sampling.frequency_penalty, -2.0F, 2.0F);
  check_range("repetition_penalty", sampling.repetition_penalty, 1e-3F, 1e3F);
  for (const auto& [token, bias] : sampling.logit_bias) {
    check_range("a token in logit_bias", token, 0, vocabulary_size - 1);
    check_range("a value in logit_bias", bias, -100.0F, 100.0F);
  }

  check_at_least("max_tokens", sampling.max_tokens.value_or(0), 0);
  check_at_least("min_tokens", sampling.min_tokens, 0);
  if (sampling.max_tokens && sampling.min_tokens > *sampling.max_tokens) {
    fail_input("min_tokens is {}, but max_tokens is only {}", sampling.min_tokens,
               *sampling.max_tokens);
  }
  check_range("the number of strings in stop", sampling.stop.size(), size_t{0}, kMostStops);
  for (const std::string& stop : sampling.stop) {
    check_range("the length of a string in stop", stop.size(), size_t{1}, kLongestStopBytes);
  }
  for (const TokenId token : sampling.stop_token_ids) {
    check_range("a token in stop_token_ids", token, 0, vocabulary_size - 1);
  }
  validate_token_rules(sampling, vocabulary_size);
  check_range("logprobs", sampling.logprobs.value_or(0), 0, kMaxTopLogprobs);
  check_range("prompt_logprobs", sampling.prompt_logprobs.value_or(0), 0, kMaxTopLogprobs);
}

}  // namespace plimsoll
