#include "device/cuda/nvml.h"

#include <dlfcn.h>
#include <nvml.h>

namespace plimsoll::gpu {
namespace {

template <typename Function>
bool find_function(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(::dlsym(library, name));
  return function != nullptr;
}

}  // namespace

struct Nvml::Library {
  decltype(&nvmlInit_v2) init = nullptr;
  decltype(&nvmlShutdown) shut_down = nullptr;
  decltype(&nvmlDeviceGetHandleByPciBusId_v2) find_device = nullptr;
  decltype(&nvmlDeviceGetMemoryInfo) get_memory = nullptr;
  decltype(&nvmlDeviceGetComputeRunningProcesses_v3) get_processes = nullptr;
  nvmlDevice_t device = nullptr;
};

std::unique_ptr<Nvml> Nvml::open(const std::string& pci_bus_id) {
  void* const handle = ::dlopen("libnvidia-ml.so.1", RTLD_LAZY);
  auto library = std::make_unique<Library>();
  const bool is_ready =
      handle != nullptr && find_function(handle, "nvmlInit_v2", library->init) &&
      find_function(handle, "nvmlShutdown", library->shut_down) &&
      find_function(handle, "nvmlDeviceGetHandleByPciBusId_v2", library->find_device) &&
      find_function(handle, "nvmlDeviceGetMemoryInfo", library->get_memory) &&
      find_function(handle, "nvmlDeviceGetComputeRunningProcesses_v3", library->get_processes) &&
      library->init() == NVML_SUCCESS;
  if (!is_ready) return nullptr;
  const bool knows_card =
      library->find_device(pci_bus_id.c_str(), &library->device) == NVML_SUCCESS;
  std::unique_ptr<Nvml> nvml(new Nvml(std::move(library)));
  return knows_card && nvml->free_bytes() ? std::move(nvml) : nullptr;
}

Nvml::Nvml(std::unique_ptr<Library> library) : library_(std::move(library)) {}

Nvml::~Nvml() {
  library_->shut_down();
}

std::optional<int64_t> Nvml::free_bytes() const {
  nvmlMemory_t memory{};
  if (library_->get_memory(library_->device, &memory) != NVML_SUCCESS) return std::nullopt;
  return static_cast<int64_t>(memory.free);
}

std::vector<MemoryHolder> Nvml::holders() const {
  constexpr unsigned kMostProcesses = 512;
  std::vector<nvmlProcessInfo_t> processes(kMostProcesses);
  unsigned count = kMostProcesses;
  if (library_->get_processes(library_->device, &count, processes.data()) != NVML_SUCCESS)
    return {};
  processes.resize(count);
  std::vector<MemoryHolder> holders;
  for (const nvmlProcessInfo_t& process : processes) {
    const auto bytes = static_cast<int64_t>(process.usedGpuMemory);
    if (bytes != NVML_VALUE_NOT_AVAILABLE)
      holders.push_back({static_cast<int>(process.pid), bytes});
  }
  return holders;
}

}  // namespace plimsoll::gpu
