#pragma once

#include <array>
#include <thread>

#include "device/device.h"
#include "engine/pipelines/busy_clock.h"
#include "engine/pipelines/sample_queue.h"

namespace plimsoll {

// What the lanes stand on.
struct LaneGround {
  std::shared_ptr<Device> device;
  const Claim& device_claim;
  const Claim& host_claim;
  // What the process holds on the device beyond all that its ledger knows.
  std::function<int64_t()> uncharged_bytes;
  SampleQueue& queue;
  std::atomic<int64_t>& sample_count;
  std::optional<std::chrono::duration<double>> idle_time;  // after which a lane closes
  std::span<Reservation> context_charges;                  // one for each lane
};

// Threads that each feed a hardware decoder, so that one prepares a round while the other's runs.
// A lane opens when there is work for it, with as many slots as the limit allows. All its slots are
// as large as the largest picture since it opened, so the order of the traffic does not matter.
// What a lane cannot take goes to the CPU.
class GpuLanes {
 public:
  static constexpr int kLaneCount = 2;

  // Opens the first decoder at once if `should_probe`, and then throws what is in the way.
  GpuLanes(LaneGround ground, bool should_probe);
  ~GpuLanes();

  // Lanes close as soon as they have nothing to do.
  void release();
  bool has_failed() const { return has_failed_; }
  double longest_busy_seconds() const;

 private:
  class Lane;

  LaneGround ground_;
  std::atomic<bool> is_stopping_ = false;
  std::atomic<bool> has_failed_ = false;
  std::atomic<int64_t> releases_ = 0;
  std::mutex growth_mutex_;  // for largest_, and so that lanes do not grow into the same room
  SlotNeed largest_;         // since all lanes were last closed
  int open_lane_count_ = 0;
  std::array<std::unique_ptr<Lane>, kLaneCount> lanes_;
  std::vector<std::jthread> threads_;
};

}  // namespace plimsoll
