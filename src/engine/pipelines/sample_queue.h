#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

#include "engine/pipelines/call.h"

namespace plimsoll {

struct Sample {
  std::shared_ptr<Call> call;
  int index = 0;
  std::function<void()> on_call_finished;
  std::optional<Call::Clock::time_point> wants_memory_since;

  const SamplePlan& plan() const { return call->plan(index); }
  // Once, when nothing reads its input or writes its outputs any more.
  void finish() const {
    if (call->finish_sample()) on_call_finished();
  }
};

// The samples that wait for a worker. The CPU takes one that the GPU could take only when the GPU
// has no slots, or so much waiting that the CPU is done sooner.
class SampleQueue {
 public:
  struct GpuTurn {
    std::vector<Sample> samples;
    int64_t arrivals = 0;   // of samples for the GPU, so far
    int64_t overflows = 0;  // those that found a full round waiting
  };

  // At most so many of the CPU's workers help a GPU that has slots, since the network needs cores.
  explicit SampleQueue(int most_helping_workers) : most_helping_workers_(most_helping_workers) {}

  void push(std::vector<Sample> samples);
  void push_for_cpu(Sample sample);

  // Runs `work` on one sample. False once the queue is closed and has none.
  bool serve_on_cpu(const std::function<void(const Sample&)>& work);
  void close();

  // Gives up to `count` samples. It waits for one until `deadline`, or until interrupt_gpu().
  GpuTurn take_for_gpu(int count, Call::Clock::time_point deadline);
  void interrupt_gpu();
  void add_gpu_slots(int count);  // negative to take them away

 private:
  bool cpu_should_help() const;

  const int most_helping_workers_;
  std::mutex mutex_;
  std::condition_variable cpu_work_;
  std::condition_variable gpu_work_;
  std::deque<Sample> for_cpu_;
  std::deque<Sample> for_gpu_;
  int gpu_slots_ = 0;
  int helping_workers_ = 0;
  int64_t arrivals_ = 0;
  int64_t overflows_ = 0;
  int64_t interruptions_ = 0;
  bool is_closed_ = false;
};

}  // namespace plimsoll
