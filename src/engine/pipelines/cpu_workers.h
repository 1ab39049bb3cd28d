#pragma once

#include <thread>

#include "engine/pipelines/busy_clock.h"
#include "engine/pipelines/pipeline_memory.h"
#include "engine/pipelines/sample_queue.h"

namespace plimsoll {

// Threads that each take a sample from its file to its outputs.
class CpuWorkers {
 public:
  CpuWorkers(int thread_count, SampleQueue& queue, PipelineMemory& memory);
  // Closes the queue, and finishes what is in it.
  ~CpuWorkers();

  int64_t sample_count() const { return sample_count_; }
  double longest_busy_seconds() const;

 private:
  // False if its memory cannot be had now.
  bool try_run(const Sample& sample, Call::Clock::time_point since, BusyClock& clock);

  SampleQueue& queue_;
  PipelineMemory& memory_;
  std::atomic<int64_t> sample_count_ = 0;
  std::vector<BusyClock> clocks_;
  std::vector<std::jthread> threads_;
};

}  // namespace plimsoll
