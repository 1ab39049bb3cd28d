#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "device/gpu.h"

namespace plimsoll::status {

struct NamedHolder {
  int pid = 0;
  int64_t bytes = 0;
  std::string command;  // with keys and tokens masked
};

// A device that the server computes on, and who else holds its memory.
struct SharedDevice {
  std::string name;
  int64_t free_bytes = 0;
  std::optional<int64_t> total_bytes;
  std::vector<NamedHolder> holders;  // the largest few, in order
  int64_t smaller_count = 0;
  int64_t smaller_bytes = 0;
};

// `own_pids` are the server's and its ranks'.
SharedDevice shared_host(const UsageProbe& host, const std::set<int>& own_pids);
// The GPU with that bus id, and those on which one of `own_pids` holds memory.
std::vector<SharedDevice> shared_gpus(const std::vector<GpuUsage>& gpus, const std::string& bus_id,
                                      const std::set<int>& own_pids);

}  // namespace plimsoll::status
