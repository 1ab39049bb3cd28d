#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/cpu/cpu_device.h"
#include "device/gpu.h"
#include "engine/runtime_options.h"
#include "plan/budget.h"

namespace plimsoll {

struct PoolLimit {
  int64_t bytes = 0;
  std::string flag;    // empty when the limit is what is free
  std::string origin;  // "the limit is 17 GiB (--memory-limit)"
};

// The device and the limits that the options come to here. Finding them takes no GPU memory.
struct Machine {
  std::unique_ptr<Gpu> gpu;  // null for the CPU, and for a GPU that is only assumed
  CpuOptions cpu;
  std::unique_ptr<Sizing> sizing;
  PoolLimit device_limit;
  PoolLimit host_limit;
  std::vector<std::string> assumptions;
  std::vector<std::string> warnings;

  // A limit above what is free is lowered to that.
  static Machine for_running(const RuntimeOptions& options);
  // Limits stand as they are given, and a GPU need not be present.
  static Machine for_planning(const RuntimeOptions& options,
                              const std::optional<std::string>& gpu_name);

  // With the allowances for foreign bytes, before any is measured.
  Surroundings surroundings(int vocabulary_size) const;
  // The allowance for code, stacks, the heap's own waste and the device's libraries.
  int64_t program_bytes() const;
  // One indented line for each other process that holds much of the GPU; possibly none.
  std::string describe_holders() const;
};

}  // namespace plimsoll
