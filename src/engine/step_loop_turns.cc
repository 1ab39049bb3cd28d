// How the step loop makes way for other models.

#include <algorithm>

#include "base/log.h"
#include "engine/step_loop.h"

namespace plimsoll {

bool StepLoop::starts_new_jobs() const {
  return order_ == Order::kRun && (seat_ == nullptr || !seat_->must_yield());
}

void StepLoop::summon(Answer answer) {
  command(std::move(answer), [this](auto&) { is_summoned_ = true; });
}

// A model that must yield finishes what it has begun, and holds later requests for its next turn.
void StepLoop::keep_to_turns() {
  const bool is_halted = order_ != Order::kRun && !halting_;
  const bool has_work = jobs_.has_started_jobs() && !is_halted;
  if (residency_.is_awake() && !has_work && seat_->must_yield()) {
    drain();
    fall_asleep();
    log_info("{} sleeps, to make room for another model.", options_.model);
  }
  if (starts_new_jobs()) jobs_.start_held();
  if (residency_.is_awake() || is_halted) is_summoned_ = false;
  if ((jobs_.has_started_jobs() && !is_halted) || is_summoned_) return;
  if (!residency_.is_awake()) return seat_->leave();
  seat_->report(false, 0);
  if (is_halted && seat_->is_pressed() && scheduler_.running_count() + mapped_.scratch_tiers > 0) {
    drain();
    change_memory(scheduler_.suspend());
  }
}

int64_t StepLoop::headroom_bytes() {
  if (seat_ == nullptr) return residency_.available_bytes();
  constexpr int kSlabsAhead = 4;
  const RunnerShape& shape = residency_.shape();
  const int64_t wanted_bytes =
      shape.unmapped_bytes(mapped_) +
      kSlabsAhead *
          std::ranges::max_element(shape.cache_groups, {}, &CacheGroup::slab_bytes)->slab_bytes;
  seat_->report(true, residency_.available_bytes() < wanted_bytes ? wanted_bytes : 0);
  return seat_->headroom_bytes();
}

}  // namespace plimsoll
