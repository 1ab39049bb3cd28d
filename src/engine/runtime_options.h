#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace plimsoll {

enum class DeviceChoice { kAuto, kCpu, kCuda };

struct RuntimeOptions {
  DeviceChoice device = DeviceChoice::kAuto;
  // Each limit defaults to what is free. Of two limits on one pool, the smaller wins.
  std::optional<int64_t> memory_limit_bytes;
  std::optional<int64_t> host_memory_limit_bytes;
  std::optional<double> gpu_memory_utilization;
  std::optional<int> cpu_threads;  // by default, the usable cores
  // Inside another program, the limits count only what the engine adds to it.
  bool is_embedded = false;
  // --device-ids: among the visible GPUs, one for each rank. By default they count from 0.
  std::vector<int> gpu_indices;
};

}  // namespace plimsoll
