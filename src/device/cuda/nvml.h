#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/gpu.h"

namespace plimsoll::gpu {

// "00000000:1B:00.0" and "0000:1b:00.0" both become the second.
std::string canonical_bus_id(std::string id);

// The GPUs as nvidia-smi sees them. The library is loaded at run time, since not every system has
// it.
class Nvml {
 public:
  // Null without the library.
  static std::unique_ptr<Nvml> open();
  ~Nvml();

  // Those that it can describe. In a container, the holders' pids may be the host's, or missing.
  std::vector<GpuUsage> survey() const;
  std::optional<int64_t> free_bytes(const std::string& bus_id) const;
  std::vector<MemoryHolder> holders(const std::string& bus_id) const;
  GpuReadings readings(const std::string& bus_id) const;

 private:
  struct Library;
  explicit Nvml(std::unique_ptr<Library> library);

  std::unique_ptr<Library> library_;
};

}  // namespace plimsoll::gpu
