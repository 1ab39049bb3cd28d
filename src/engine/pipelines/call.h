#pragma once

#include <atomic>
#include <mutex>

#include "device/picture_decoder.h"
#include "engine/pipelines/batcher.h"
#include "engine/pipelines/pipeline_service.h"

namespace plimsoll {

struct SamplePlan {
  std::unique_ptr<Recipe> recipe;
  std::vector<std::byte*> outputs;
  std::optional<SlotNeed> gpu_need;  // set if the GPU can take it
};

// An accepted call, on its way through the service. Its samples run apart, on any thread.
class Call {
 public:
  using Clock = std::chrono::steady_clock;

  Call(std::shared_ptr<const Pipeline> pipeline, PipelineCall request, Reservation charge,
       std::function<void(PipelineOutcome)> done);

  const WaitingCall& waiting() const { return waiting_; }
  int sample_count() const { return waiting_.sample_count; }
  const Pipeline& pipeline() const { return *pipeline_; }
  const SamplePlan& plan(int sample) const { return plans_[sample]; }
  int64_t timeout_us() const { return request_.timeout_us; }

  // Reads each sample's headers, and settles the outputs. Throws for a bad sample.
  void prepare(bool may_use_gpu);
  // These three follow prepare().
  int64_t output_bytes() const { return output_bytes_; }
  bool wants_gpu() const;
  void attach_outputs(const std::shared_ptr<std::byte>& buffer);

  // Its samples are skipped from then on. The first error stands.
  void fail(const Error& error);
  void fail_sample(int sample, const Error& error);
  void time_out();
  // `done` is not running once this returns, and never runs.
  void cancel();
  bool has_ended() const { return has_ended_; }

  // True for the last one.
  bool finish_sample() { return --unfinished_samples_ == 0; }
  // Drops the inputs and calls `done`. No sample is running or waiting.
  void answer();

 private:
  std::vector<TensorView> inputs_of(int sample) const;
  Error naming(int sample, const Error& error) const;

  std::shared_ptr<const Pipeline> pipeline_;
  PipelineCall request_;
  Reservation charge_;
  WaitingCall waiting_;
  std::optional<Clock::time_point> started_at_;
  std::vector<SamplePlan> plans_;
  std::vector<int64_t> output_offsets_bytes_;
  int64_t output_bytes_ = 0;
  std::atomic<int> unfinished_samples_;
  std::atomic<bool> has_ended_ = false;

  std::mutex mutex_;
  PipelineOutcome outcome_;
  std::function<void(PipelineOutcome)> done_;
};

}  // namespace plimsoll
