#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/cpu/cpu_device.h"
#include "device/gpu.h"
#include "engine/runtime_options.h"
#include "plan/planner.h"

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
  int64_t own_gpu_bytes = 0;     // what the process held before
  std::optional<GpuCard> card;   // the GPU's, present or assumed
  bool is_card_a_guess = false;  // nobody named it, so it is as large as the limit asks
  bool is_for_running = false;
  int visible_gpus = 0;
  int named_gpus = 0;           // by --device-ids
  int64_t free_host_bytes = 0;  // that this process and its children may take
  std::vector<std::string> assumptions;
  std::vector<std::string> warnings;

  // First asks the user's other engines to drop their caches. A limit above what is then free is
  // lowered to that.
  static Machine for_running(const RuntimeOptions& options);
  // Limits stand as they are given, and a GPU need not be present.
  static Machine for_planning(const RuntimeOptions& options,
                              const std::optional<std::string>& gpu_name);
  // Its leader has asked the neighbours, and settled the limits.
  static Machine for_rank(const RuntimeOptions& options);

  // With the allowances for foreign bytes, before any is measured.
  Surroundings surroundings(int vocabulary_size) const;
  // The allowance for code, stacks, the heap's own waste and the device's libraries.
  int64_t program_bytes() const;
  // As EngineListing spells it.
  std::string device_id() const;
  // These look for who holds memory, which takes a moment.
  LimitNote device_limit_note() const;
  LimitNote host_limit_note() const;
};

// What a process with such a device takes before anything is measured.
int64_t program_allowance_bytes(const DeviceTraits& traits);

// The smaller of the options' limits on such a card.
std::optional<PoolLimit> given_gpu_limit(const RuntimeOptions& options, const GpuCard& card);
// And on the resident set, which is the device's pool too if the CPU computes.
std::optional<PoolLimit> given_host_limit(const RuntimeOptions& options, bool is_device);
// What a limit can be of a GPU's free memory.
int64_t usable_gpu_bytes(int64_t free_bytes);

// For waking. It troubles the neighbours on that device only if so much is not free, and throws
// kUnavailable if it still is not.
void require_free(const UsageProbe& pool, int64_t bytes, const std::string& device_id,
                  std::string_view name);

// An indented line for each other process that holds much of a pool, and one on what to do about
// them; or nothing.
std::string describe_holders(const UsageProbe& pool);

}  // namespace plimsoll
