#include "engine/pipelines/cpu_workers.h"

#include <algorithm>

#include "base/refusals.h"

namespace plimsoll {

CpuWorkers::CpuWorkers(int thread_count, SampleQueue& queue, PipelineMemory& memory)
    : queue_(queue), memory_(memory), clocks_(thread_count) {
  try {
    for (BusyClock& clock : clocks_) {
      threads_.emplace_back([this, &clock] {
        const auto work = [&](const Sample& sample) {
          const auto since = sample.wants_memory_since.value_or(Call::Clock::now());
          if (try_run(sample, since, clock)) return sample.finish();
          // The samples behind it may be what holds the memory.
          std::this_thread::sleep_for(std::chrono::milliseconds(1));
          queue_.push_for_cpu({sample.call, sample.index, sample.on_call_finished, since});
        };
        while (queue_.serve_on_cpu(work)) {
        }
      });
    }
  } catch (...) {
    queue_.close();  // or the threads that have started could not be joined
    throw;
  }
}

CpuWorkers::~CpuWorkers() {
  queue_.close();
}

double CpuWorkers::longest_busy_seconds() const {
  double seconds = 0;
  for (const BusyClock& clock : clocks_) seconds = std::max(seconds, clock.seconds());
  return seconds;
}

bool CpuWorkers::try_run(const Sample& sample, Call::Clock::time_point since, BusyClock& clock) {
  Call& call = *sample.call;
  if (call.has_ended()) return true;
  const Recipe& recipe = *sample.plan().recipe;
  try {
    const auto work = memory_.try_take_work(recipe.work_bytes(), recipe.heap_bytes(), since);
    if (!work) return false;
    const BusyClock::Running running(clock);
    recipe.run({work->buffer.get(), static_cast<size_t>(recipe.work_bytes())},
               sample.plan().outputs);
    ++sample_count_;
  } catch (const Error& error) {
    call.fail_sample(sample.index, error);
  } catch (const std::exception& error) {
    call.fail_sample(sample.index, as_error(error));
  }
  return true;
}

}  // namespace plimsoll
