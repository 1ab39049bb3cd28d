#include "engine/pipelines/batcher.h"

#include <algorithm>

namespace plimsoll {

bool BatchChooser::add(const WaitingCall& call) {
  if (first_ == nullptr) {
    first_ = &call;
  } else if (!can_join(call)) {
    can_grow_ = false;
    return false;
  }
  ++call_count_;
  sample_count_ += call.sample_count;
  if (std::ranges::count(batching_.preferred_sizes, sample_count_) > 0) {
    preferred_call_count_ = call_count_;
  }
  can_grow_ = batching_.is_dynamic && sample_count_ < batching_.max_batch_size;
  return can_grow_;
}

BatchChoice BatchChooser::choose(std::chrono::steady_clock::time_point now) const {
  if (first_ == nullptr) return {};
  if (preferred_call_count_ > 0) return {preferred_call_count_};
  constexpr int64_t kLongestDelayUs = int64_t{24} * 3600 * 1000 * 1000;
  const auto due = first_->arrival +
                   std::chrono::microseconds(std::min(batching_.max_delay_us, kLongestDelayUs));
  if (!can_grow_ || now >= due) return {call_count_};
  return {0, due};
}

bool BatchChooser::can_join(const WaitingCall& call) const {
  if (call.sample_count > batching_.max_batch_size - sample_count_) return false;
  for (size_t input = 0; input < call.shapes.size(); ++input) {
    const bool is_ragged = input < batching_.is_ragged.size() && batching_.is_ragged[input];
    if (!is_ragged && call.shapes[input] != first_->shapes[input]) return false;
  }
  return true;
}

}  // namespace plimsoll
