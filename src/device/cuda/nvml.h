#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/gpu.h"

namespace plimsoll::gpu {

// One GPU as nvidia-smi sees it. The library is loaded at run time, since not every system has it.
class Nvml {
 public:
  // Null without the library, or if it does not know the card.
  static std::unique_ptr<Nvml> open(const std::string& pci_bus_id);
  ~Nvml();

  std::optional<int64_t> free_bytes() const;
  // In a container, the pids may be those of the host, or missing.
  std::vector<MemoryHolder> holders() const;

 private:
  struct Library;
  explicit Nvml(std::unique_ptr<Library> library);

  std::unique_ptr<Library> library_;
};

}  // namespace plimsoll::gpu
