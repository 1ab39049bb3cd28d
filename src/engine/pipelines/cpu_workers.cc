#include "engine/pipelines/cpu_workers.h"

#include <algorithm>

namespace plimsoll {

CpuWorkers::CpuWorkers(int thread_count, SampleQueue& queue, PipelineMemory& memory)
    : queue_(queue), memory_(memory), clocks_(thread_count) {
  for (BusyClock& clock : clocks_) {
    threads_.emplace_back([this, &clock] {
      const auto work = [&](const Sample& sample) {
        run(sample, clock);
        sample.finish();
      };
      while (queue_.serve_on_cpu(work)) {
      }
    });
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

void CpuWorkers::run(const Sample& sample, BusyClock& clock) {
  Call& call = *sample.call;
  if (call.has_ended()) return;
  const Recipe& recipe = *sample.plan().recipe;
  try {
    const PipelineMemory::Work work = memory_.take_work(recipe.work_bytes(), recipe.heap_bytes(),
                                                        [&] { return call.has_ended(); });
    if (!work.buffer) return;
    const BusyClock::Running running(clock);
    recipe.run({work.buffer.get(), static_cast<size_t>(recipe.work_bytes())},
               sample.plan().outputs);
    ++sample_count_;
  } catch (const Error& error) {
    call.fail_sample(sample.index, error);
  } catch (const std::exception& error) {
    call.fail_sample(sample.index, {ErrorKind::kInternal, error.what()});
  }
}

}  // namespace plimsoll
