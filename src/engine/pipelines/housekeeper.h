#pragma once

#include <future>
#include <optional>
#include <vector>

#include "engine/pipelines/busy_clock.h"
#include "engine/pipelines/pipeline_gpu.h"

namespace plimsoll {

// Gives the pipelines' memory and GPU back when they are idle, asked to, or put to sleep.
// The Dispatcher's mutex guards all of it but carry_out() and busy_seconds().
class Housekeeper {
 public:
  using Clock = std::chrono::steady_clock;

  struct Situation {
    bool has_calls = false;
    bool needs_gpu = false;
    bool has_leaving_queues = false;
  };
  struct Chores {
    int64_t round = 0;
    Clock::time_point used_at;
    bool should_sleep = false;
    bool should_open_gpu = false;
    bool should_close_gpu = false;
    bool should_keep_gpu_room = false;
    bool should_release_lanes = false;
    bool should_release_all_buffers = false;
    bool should_trim_heap = false;
  };

  static constexpr auto kPeriod = std::chrono::milliseconds(100);

  Housekeeper(PipelineMemory& memory, PipelineGpu& gpu, const PipelineServiceOptions& options)
      : memory_(memory), gpu_(gpu), options_(options) {}

  bool is_asleep() const { return is_asleep_; }
  bool is_told_to_sleep() const { return is_told_to_sleep_; }

  void note_use();
  void note_call_ended();
  void restart_idle_time() { used_at_ = Clock::now(); }
  void ask_to_open_gpu() { should_open_gpu_ = true; }
  void ask_to_release() { should_release_ = true; }
  // The same, unless the memory is reserved.
  void offer_to_release() { should_release_ |= !options_.reserve; }
  // For chores that begin after this call. Gives the number to pass to has_done().
  int64_t ask_for_round() { return ++rounds_asked_; }
  bool has_done(int64_t round) const { return rounds_done_ >= round; }
  std::future<void> sleep();
  void wake_up();

  bool is_due() const;
  Chores choose(const Situation& situation);
  void carry_out(const Chores& chores);
  double busy_seconds() const { return clock_.seconds(); }
  void finish(const Chores& chores, bool has_calls);

 private:
  PipelineMemory& memory_;
  PipelineGpu& gpu_;
  const PipelineServiceOptions options_;

  bool is_asleep_ = false;
  bool is_told_to_sleep_ = false;
  bool has_heap_to_trim_ = true;
  bool should_release_ = false;
  bool should_open_gpu_ = false;
  int64_t rounds_asked_ = 0;
  int64_t rounds_done_ = 0;
  std::vector<std::promise<void>> sleepers_;
  Clock::time_point used_at_ = Clock::now();
  Clock::time_point chosen_at_;
  BusyClock clock_;
};

}  // namespace plimsoll
