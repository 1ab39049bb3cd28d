#include "engine/pipelines/housekeeper.h"

#include <algorithm>
#include <utility>

#include "base/seconds.h"
#include "memory/host_memory.h"

namespace plimsoll {

void Housekeeper::note_use() {
  is_asleep_ = false;
  restart_idle_time();
}

void Housekeeper::note_call_ended() {
  restart_idle_time();
  has_heap_to_trim_ = true;
}

std::future<void> Housekeeper::sleep() {
  is_told_to_sleep_ = true;
  return sleepers_.emplace_back().get_future();
}

void Housekeeper::wake_up() {
  is_told_to_sleep_ = false;
  note_use();
  for (std::promise<void>& sleeper : std::exchange(sleepers_, {})) {
    sleeper.set_exception(
        std::make_exception_ptr(Error(ErrorKind::kUnavailable, "a wake-up overtook the sleep")));
  }
}

bool Housekeeper::is_due() const {
  return should_release_ || rounds_asked_ != rounds_done_ || !sleepers_.empty() ||
         Clock::now() - chosen_at_ >= kPeriod;
}

Housekeeper::Chores Housekeeper::choose(const Situation& situation) {
  chosen_at_ = Clock::now();
  const bool is_asked = std::exchange(should_release_, false);
  const bool is_idle = !situation.has_calls;
  const double idle_seconds = is_idle ? seconds_since(used_at_) : -1;
  const bool is_sleepy = is_told_to_sleep_ || (options_.sleep_after_seconds &&
                                               idle_seconds >= *options_.sleep_after_seconds);
  const bool should_sleep = is_idle && is_sleepy && !is_asleep_ && !memory_.has_replies_out();
  const bool is_long_idle = !options_.reserve && idle_seconds >= options_.idle_release_seconds;
  const bool should_trim =
      (is_long_idle && has_heap_to_trim_) || should_sleep || (is_asked && is_idle);
  if (should_trim) has_heap_to_trim_ = false;
  return {
      .round = rounds_asked_,
      .used_at = used_at_,
      .should_sleep = should_sleep,
      .should_open_gpu = std::exchange(should_open_gpu_, false) && !is_told_to_sleep_,
      .should_close_gpu = should_sleep || (!situation.needs_gpu && !situation.has_leaving_queues),
      .should_keep_gpu_room = situation.needs_gpu,
      .should_release_lanes = is_asked && is_idle,
      .should_release_all_buffers = is_asked || should_sleep,
      .should_trim_heap = should_trim};
}

void Housekeeper::carry_out(const Chores& chores) {
  const BusyClock::Running running(clock_);
  if (chores.should_close_gpu) {
    gpu_.close();
  } else if (chores.should_open_gpu) {
    gpu_.try_open();
  }
  gpu_.keep_room(chores.should_keep_gpu_room);
  if (chores.should_release_lanes) gpu_.release_lanes();
  if (chores.should_release_all_buffers) {
    memory_.release_idle_since(Clock::time_point::max());
  } else if (!options_.reserve) {
    const std::chrono::duration<double> age(std::min(options_.idle_release_seconds, 1e9));
    memory_.release_idle_since(Clock::now() - std::chrono::ceil<Clock::duration>(age));
  }
  if (chores.should_trim_heap) trim_heap();
}

void Housekeeper::finish(const Chores& chores, bool has_calls) {
  rounds_done_ = chores.round;
  const bool was_used_meanwhile = used_at_ != chores.used_at;
  if (chores.should_sleep && !has_calls && (is_told_to_sleep_ || !was_used_meanwhile)) {
    is_asleep_ = true;
  }
  if (!is_asleep_) return;
  for (std::promise<void>& sleeper : std::exchange(sleepers_, {})) sleeper.set_value();
}

}  // namespace plimsoll
