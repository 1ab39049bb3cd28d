#include "engine/engine_stats.h"

namespace plimsoll {
namespace {

void add(RequestStats& total, const RequestStats& more) {
  using Stats = RequestStats;
  for (size_t end = 0; end < total.endings.size(); ++end) total.endings[end] += more.endings[end];
  for (const auto count : {&Stats::started_prompt_tokens, &Stats::found_prompt_tokens,
                           &Stats::prefilled_prompt_tokens}) {
    total.*count += more.*count;
  }
  for (const auto histogram :
       {&Stats::step_tokens, &Stats::first_token_seconds, &Stats::inter_token_seconds,
        &Stats::total_seconds, &Stats::queue_seconds, &Stats::inference_seconds,
        &Stats::prefill_seconds, &Stats::decode_seconds, &Stats::mean_token_seconds,
        &Stats::prompt_tokens, &Stats::generated_tokens, &Stats::max_tokens, &Stats::choices,
        &Stats::longest_choice_tokens}) {
    total.*histogram += more.*histogram;
  }
}

}  // namespace

EngineStats& EngineStats::operator+=(const EngineStats& more) {
  using Stats = EngineStats;
  running_sequences += more.running_sequences;
  waiting_sequences += more.waiting_sequences;
  for (const auto count :
       {&Stats::steps, &Stats::prompt_tokens, &Stats::cached_prompt_tokens,
        &Stats::generated_tokens, &Stats::decoded_images, &Stats::encoded_image_tokens,
        &Stats::preemptions, &Stats::live_cache_bytes}) {
    this->*count += more.*count;
  }
  add(requests, more.requests);
  return *this;
}

}  // namespace plimsoll
