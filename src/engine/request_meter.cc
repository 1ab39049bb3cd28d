#include "engine/request_meter.h"

#include <utility>

#include "base/seconds.h"
#include "engine/scheduler.h"

namespace plimsoll {

void RequestMeter::record_step(int index, const Outcome& outcome, const StepTimes& times) {
  Choice& choice = choices_[index];
  if (!choice.start) {
    choice.start = times.launch;
    stats_.started_prompt_tokens += prompt_tokens_;
    stats_.found_prompt_tokens += outcome.cached_prompt_tokens;
  }
  const bool has_token = outcome.sample != nullptr;
  if (!has_token && !outcome.is_exhausted) return;
  if (choice.tokens == 0) {
    choice.first_output = times.completion;
    stats_.prefilled_prompt_tokens += prompt_tokens_;
    if (has_token) stats_.first_token_seconds.observe(to_seconds(times.completion - arrival_.time));
  } else if (has_token) {
    stats_.inter_token_seconds.observe(to_seconds(times.completion - choice.last_output));
  }
  choice.last_output = times.completion;
  choice.tokens += has_token ? 1 : 0;
}

void RequestMeter::record_finish(int index, RequestEnd end) {
  const Choice& choice = choices_[index];
  const double decode_seconds = to_seconds(choice.last_output - choice.first_output);
  ++stats_.endings[static_cast<size_t>(end)];
  stats_.total_seconds.observe(to_seconds(choice.last_output - arrival_.time));
  stats_.queue_seconds.observe(to_seconds(*choice.start - arrival_.time));
  stats_.inference_seconds.observe(to_seconds(choice.last_output - *choice.start));
  stats_.prefill_seconds.observe(to_seconds(choice.first_output - *choice.start));
  stats_.decode_seconds.observe(decode_seconds);
  stats_.mean_token_seconds.observe(decode_seconds / std::max(choice.tokens - 1, 1));
  stats_.prompt_tokens.observe(prompt_tokens_);
  stats_.generated_tokens.observe(choice.tokens);
  stats_.max_tokens.observe(arrival_.max_tokens);

  most_tokens_ = std::max(most_tokens_, choice.tokens);
  if (--open_count_ > 0) return;
  stats_.choices.observe(static_cast<double>(choices_.size()));
  stats_.longest_choice_tokens.observe(most_tokens_);
}

void RequestMeter::record_failure(RequestEnd end) {
  stats_.endings[static_cast<size_t>(end)] += std::exchange(open_count_, 0);
}

}  // namespace plimsoll
