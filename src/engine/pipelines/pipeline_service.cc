#include "engine/pipelines/pipeline_service.h"

#include <algorithm>
#include <set>

#include "engine/machine.h"
#include "engine/pipelines/cpu_workers.h"
#include "engine/pipelines/dispatcher.h"

namespace plimsoll {
namespace {

// For a call's bookkeeping, and for each sample's recipe.
constexpr int64_t kCallBytes = 2 * kKiB;
constexpr int64_t kSampleOutputBytes = 6 * kKiB;
constexpr int kMostSamples = 1 << 20;
// Enough that the GPU's lanes always find a full round, and that the CPU gets to help.
constexpr int kGpuRunningSamples = 96;

int64_t batch_bytes_of(const PipelineServing& serving) {
  const int64_t samples = std::clamp(serving.batching.max_batch_size, 1, kMostSamples);
  return std::min(serving.sample_output_bytes, int64_t{1} << 40) * samples;
}

std::optional<std::chrono::duration<double>> idle_time_of(const PipelineServiceOptions& options) {
  if (options.reserve) return std::nullopt;
  return std::chrono::duration<double>(options.idle_release_seconds);
}

}  // namespace

class PipelineService::Parts {
 public:
  class Served;

  Parts(Runtime& runtime, const PipelineServiceOptions& service_options)
      : options(service_options),
        thread_count(runtime.machine().cpu.thread_count),
        memory(runtime),
        samples(std::max(thread_count / 4, 1)),
        gpu(runtime, memory, samples, idle_time_of(options)),
        workers(thread_count, samples, memory),
        dispatcher({memory, samples, gpu,
                    2 * thread_count + (runtime.machine().gpu ? kGpuRunningSamples : 0)},
                   options),
        tenancy_(runtime.add_tenant([this] { dispatcher.give_back(); })) {}

  void promise_replies(const PipelineServing& serving) {
    const std::lock_guard lock(promises_mutex_);
    const int64_t bytes = batch_bytes_of(serving);
    if (batches_bytes_.empty() || bytes > *batches_bytes_.rbegin()) {
      memory.promise_replies(fmt::format("'{}'", serving.name), bytes);
    }
    batches_bytes_.insert(bytes);
  }

  void withdraw_promise(const PipelineServing& serving) {
    const std::lock_guard lock(promises_mutex_);
    batches_bytes_.erase(batches_bytes_.find(batch_bytes_of(serving)));
    memory.promise_replies("", batches_bytes_.empty() ? 0 : *batches_bytes_.rbegin());
  }

  const PipelineServiceOptions options;
  const int thread_count;
  PipelineMemory memory;
  SampleQueue samples;
  PipelineGpu gpu;
  CpuWorkers workers;
  Dispatcher dispatcher;

 private:
  std::mutex promises_mutex_;
  std::multiset<int64_t> batches_bytes_;
  Tenancy tenancy_;
};

class PipelineService::Parts::Served final : public ServedPipeline {
 public:
  Served(Parts& parts, std::shared_ptr<const Pipeline> pipeline, PipelineServing serving)
      : parts_(parts), queue_{std::move(pipeline), std::move(serving)} {
    queue_.charge = parts_.memory.charge_pipeline(queue_.pipeline->held_bytes());
    parts_.promise_replies(queue_.serving);
    parts_.dispatcher.add(queue_);
  }

  ~Served() override {
    parts_.dispatcher.remove(queue_);
    parts_.withdraw_promise(queue_.serving);
  }

  PipelineTicket submit(PipelineCall request, std::function<void(PipelineOutcome)> done) override {
    PLIMSOLL_CHECK(!request.inputs.empty() && !request.inputs[0].shape.extents.empty());
    const int64_t sample_count = request.inputs[0].shape.extents[0];
    if (sample_count < 1 || sample_count > kMostSamples) {
      fail_input("a request has from 1 to {} samples, not {}", kMostSamples, sample_count);
    }
    Reservation charge = parts_.memory.open_request_charge();
    parts_.memory.grow_request_charge(
        charge,
        kCallBytes + sample_count * std::ssize(queue_.pipeline->outputs()) * kSampleOutputBytes,
        "the request's bookkeeping");
    auto call = std::make_shared<Call>(queue_.pipeline, std::move(request), std::move(charge),
                                       std::move(done));
    parts_.dispatcher.submit(queue_, call);
    return {call.get(), [call](void*) { call->cancel(); }};
  }

  PipelineCounts counts() const override { return parts_.dispatcher.counts(queue_); }

 private:
  Parts& parts_;
  PipelineQueue queue_;
};

int64_t PipelineService::floor_bytes(const PipelineServing& serving) {
  return PipelineMemory::floor_bytes(batch_bytes_of(serving));
}

PipelineService::PipelineService(Runtime& runtime, const PipelineServiceOptions& options)
    : parts_(std::make_unique<Parts>(runtime, options)) {}

PipelineService::~PipelineService() = default;

std::unique_ptr<ServedPipeline> PipelineService::add(std::shared_ptr<const Pipeline> pipeline,
                                                     PipelineServing serving) {
  return std::make_unique<Parts::Served>(*parts_, std::move(pipeline), std::move(serving));
}

Reservation PipelineService::charge_request(int64_t bytes, std::string_view what) const {
  Reservation charge = parts_->memory.open_request_charge();
  grow_request_charge(charge, bytes, what);
  return charge;
}

void PipelineService::grow_request_charge(Reservation& charge, int64_t bytes,
                                          std::string_view what) const {
  parts_->memory.grow_request_charge(charge, bytes, what);
}

std::optional<std::string> PipelineService::health_problem() const {
  if (const double seconds = parts_->dispatcher.housekeeping_seconds();
      seconds > parts_->options.stall_seconds) {
    return fmt::format(
        "the pipelines have been opening their device or giving memory back for {:.0f} s", seconds);
  }
  const double seconds =
      std::max(parts_->workers.longest_busy_seconds(), parts_->gpu.longest_busy_seconds());
  if (seconds <= parts_->options.stall_seconds) return std::nullopt;
  return fmt::format("an image has been in its pipeline for {:.0f} s", seconds);
}

EngineState PipelineService::state() const {
  return parts_->dispatcher.state();
}

PipelineServiceStats PipelineService::stats() const {
  PipelineServiceStats stats = parts_->dispatcher.stats();
  stats.gpu_samples = parts_->gpu.sample_count();
  stats.cpu_samples = parts_->workers.sample_count();
  std::tie(stats.pinned_bytes, stats.pinned_used_bytes) = parts_->memory.pinned_bytes();
  return stats;
}

std::future<void> PipelineService::sleep() {
  return parts_->dispatcher.sleep();
}

void PipelineService::wake_up() {
  parts_->dispatcher.wake_up();
}

}  // namespace plimsoll
