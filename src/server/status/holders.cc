#include "server/status/holders.h"

#include <fmt/core.h>
#include <strings.h>

#include <algorithm>

#include "base/process.h"

namespace plimsoll::status {
namespace {

SharedDevice with_holders(SharedDevice device, std::vector<MemoryHolder> holders,
                          const std::set<int>& own_pids) {
  constexpr size_t kMostNamed = 5;
  std::ranges::sort(holders, std::greater(), &MemoryHolder::bytes);
  for (const auto& [pid, bytes] : holders) {
    if (own_pids.contains(pid)) continue;
    if (device.holders.size() < kMostNamed) {
      device.holders.push_back({pid, bytes, describe_command(pid)});
    } else {
      ++device.smaller_count;
      device.smaller_bytes += bytes;
    }
  }
  return device;
}

}  // namespace

SharedDevice shared_host(const UsageProbe& host, const std::set<int>& own_pids) {
  return with_holders({"Host", host.free_bytes()}, host.other_holders(), own_pids);
}

std::vector<SharedDevice> shared_gpus(const std::vector<GpuUsage>& gpus, const std::string& bus_id,
                                      const std::set<int>& own_pids) {
  const auto is_own = [&](const MemoryHolder& holder) { return own_pids.contains(holder.pid); };
  std::vector<SharedDevice> devices;
  for (const GpuUsage& gpu : gpus) {
    if (::strcasecmp(gpu.bus_id.c_str(), bus_id.c_str()) != 0 &&
        std::ranges::none_of(gpu.holders, is_own)) {
      continue;
    }
    const std::string name = fmt::format("GPU {} ({})", gpu.index, gpu.name);
    devices.push_back(with_holders({name, gpu.free_bytes, gpu.total_bytes}, gpu.holders, own_pids));
  }
  return devices;
}

}  // namespace plimsoll::status
