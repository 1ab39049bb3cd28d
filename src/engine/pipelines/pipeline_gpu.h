#pragma once

#include "engine/pipelines/gpu_lanes.h"
#include "engine/pipelines/pipeline_memory.h"

namespace plimsoll {

// The GPU's part in the pipelines: a context, pinned replies and the lanes, which come and go
// together. Pipelines can do without it, so what is in its way is a warning and never an error.
// One thread opens and closes it.
class PipelineGpu {
 public:
  PipelineGpu(Runtime& runtime, PipelineMemory& memory, SampleQueue& queue,
              std::optional<std::chrono::duration<double>> idle_time);
  ~PipelineGpu() { close(); }

  // Whether samples can be given to the GPU now. It takes up to a second if it was closed.
  bool try_open();
  // No sample is waiting or running. The context ends with the last reply that it has pinned.
  void close();
  void release_lanes();
  // Called now and then. While a pipeline needs the GPU, asleep too, other tenants leave it room.
  void keep_room(bool is_needed);

  int64_t sample_count() const { return sample_count_; }
  double longest_busy_seconds() const;

 private:
  void open();
  int64_t uncharged_bytes() const;

  Runtime& runtime_;
  PipelineMemory& memory_;
  SampleQueue& queue_;
  const std::optional<std::chrono::duration<double>> idle_time_;
  Claim device_claim_;
  Claim host_claim_;
  std::atomic<int64_t> sample_count_ = 0;

  // What decoders leave behind in a context, which another tenant may keep.
  std::array<Reservation, GpuLanes::kLaneCount> context_charges_;
  std::weak_ptr<Device> device_;
  Call::Clock::time_point asked_at_;
  bool has_opened_ = false;
  bool has_warned_ = false;
  Call::Clock::time_point retry_at_;

  mutable std::mutex lanes_mutex_;
  std::unique_ptr<GpuLanes> lanes_;
};

}  // namespace plimsoll
