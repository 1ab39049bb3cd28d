#include "device/cuda/nvml.h"

#include <nvml.h>

#include <array>
#include <cctype>

#include "base/ascii.h"
#include "device/cuda/find_function.h"

namespace plimsoll::gpu {

std::string canonical_bus_id(std::string id) {
  constexpr size_t kLength = std::string_view("0000:1b:00.0").size();
  while (id.size() > kLength && id.front() == '0') id.erase(0, 1);
  return lower_case(id);
}

struct Nvml::Library {
  bool load() {
    void* const handle = ::dlopen("libnvidia-ml.so.1", RTLD_LAZY);
    return handle != nullptr && find_function(handle, "nvmlInit_v2", init) &&
           find_function(handle, "nvmlShutdown", shut_down) &&
           find_function(handle, "nvmlDeviceGetCount_v2", get_count) &&
           find_function(handle, "nvmlDeviceGetHandleByIndex_v2", find_by_index) &&
           find_function(handle, "nvmlDeviceGetHandleByPciBusId_v2", find_by_bus_id) &&
           find_function(handle, "nvmlDeviceGetName", get_name) &&
           find_function(handle, "nvmlDeviceGetPciInfo_v3", get_bus) &&
           find_function(handle, "nvmlDeviceGetMemoryInfo", get_memory) &&
           find_function(handle, "nvmlDeviceGetUUID", get_uuid) &&
           find_function(handle, "nvmlDeviceGetUtilizationRates", get_utilization) &&
           find_function(handle, "nvmlDeviceGetPowerUsage", get_power) &&
           find_function(handle, "nvmlDeviceGetPowerManagementLimit", get_power_limit) &&
           find_function(handle, "nvmlDeviceGetTotalEnergyConsumption", get_energy) &&
           find_function(handle, "nvmlDeviceGetComputeRunningProcesses_v3", get_processes);
  }

  // Null, which every call refuses, for a card that the library does not know.
  nvmlDevice_t find(const std::string& bus_id) const {
    nvmlDevice_t device = nullptr;
    return find_by_bus_id(bus_id.c_str(), &device) == NVML_SUCCESS ? device : nullptr;
  }

  decltype(&nvmlInit_v2) init = nullptr;
  decltype(&nvmlShutdown) shut_down = nullptr;
  decltype(&nvmlDeviceGetCount_v2) get_count = nullptr;
  decltype(&nvmlDeviceGetHandleByIndex_v2) find_by_index = nullptr;
  decltype(&nvmlDeviceGetHandleByPciBusId_v2) find_by_bus_id = nullptr;
  decltype(&nvmlDeviceGetName) get_name = nullptr;
  decltype(&nvmlDeviceGetPciInfo_v3) get_bus = nullptr;
  decltype(&nvmlDeviceGetMemoryInfo) get_memory = nullptr;
  decltype(&nvmlDeviceGetUUID) get_uuid = nullptr;
  decltype(&nvmlDeviceGetUtilizationRates) get_utilization = nullptr;
  decltype(&nvmlDeviceGetPowerUsage) get_power = nullptr;
  decltype(&nvmlDeviceGetPowerManagementLimit) get_power_limit = nullptr;
  decltype(&nvmlDeviceGetTotalEnergyConsumption) get_energy = nullptr;
  decltype(&nvmlDeviceGetComputeRunningProcesses_v3) get_processes = nullptr;
};

std::unique_ptr<Nvml> Nvml::open() {
  auto library = std::make_unique<Library>();
  if (!library->load() || library->init() != NVML_SUCCESS) return nullptr;
  return std::unique_ptr<Nvml>(new Nvml(std::move(library)));
}

Nvml::Nvml(std::unique_ptr<Library> library) : library_(std::move(library)) {}

Nvml::~Nvml() {
  library_->shut_down();
}

std::vector<GpuUsage> Nvml::survey() const {
  std::vector<GpuUsage> gpus;
  unsigned count = 0;
  library_->get_count(&count);
  for (unsigned index = 0; index < count; ++index) {
    nvmlDevice_t device = nullptr;
    std::array<char, NVML_DEVICE_NAME_V2_BUFFER_SIZE> name{};
    nvmlPciInfo_t bus{};
    nvmlMemory_t memory{};
    if (library_->find_by_index(index, &device) != NVML_SUCCESS ||
        library_->get_name(device, name.data(), name.size()) != NVML_SUCCESS ||
        library_->get_bus(device, &bus) != NVML_SUCCESS ||
        library_->get_memory(device, &memory) != NVML_SUCCESS) {
      continue;
    }
    const std::string bus_id = canonical_bus_id(bus.busId);
    gpus.push_back({static_cast<int>(index), name.data(), bus_id,
                    static_cast<int64_t>(memory.total), static_cast<int64_t>(memory.free),
                    holders(bus_id)});
  }
  return gpus;
}

std::optional<int64_t> Nvml::free_bytes(const std::string& bus_id) const {
  nvmlMemory_t memory{};
  if (library_->get_memory(library_->find(bus_id), &memory) != NVML_SUCCESS) return std::nullopt;
  return static_cast<int64_t>(memory.free);
}

std::vector<MemoryHolder> Nvml::holders(const std::string& bus_id) const {
  constexpr unsigned kMostProcesses = 512;
  std::vector<nvmlProcessInfo_t> processes(kMostProcesses);
  unsigned count = kMostProcesses;
  if (library_->get_processes(library_->find(bus_id), &count, processes.data()) != NVML_SUCCESS) {
    return {};
  }
  processes.resize(count);
  std::vector<MemoryHolder> holders;
  for (const nvmlProcessInfo_t& process : processes) {
    const auto bytes = static_cast<int64_t>(process.usedGpuMemory);
    if (bytes == NVML_VALUE_NOT_AVAILABLE) continue;
    holders.push_back({static_cast<int>(process.pid), bytes});
  }
  return holders;
}

GpuReadings Nvml::readings(const std::string& bus_id) const {
  const nvmlDevice_t device = library_->find(bus_id);
  const auto from_thousandths = [device](auto get, auto value) -> std::optional<double> {
    if (get(device, &value) != NVML_SUCCESS) return std::nullopt;
    return static_cast<double>(value) / 1000;
  };
  GpuReadings readings{.power_watts = from_thousandths(library_->get_power, 0U),
                       .power_limit_watts = from_thousandths(library_->get_power_limit, 0U),
                       .energy_joules = from_thousandths(library_->get_energy, 0ULL)};
  std::array<char, NVML_DEVICE_UUID_V2_BUFFER_SIZE> uuid{};
  if (library_->get_uuid(device, uuid.data(), uuid.size()) == NVML_SUCCESS) {
    readings.uuid = uuid.data();
  }
  if (nvmlUtilization_t percent{}; library_->get_utilization(device, &percent) == NVML_SUCCESS) {
    readings.utilization = percent.gpu / 100.0;
  }
  if (nvmlMemory_t memory{}; library_->get_memory(device, &memory) == NVML_SUCCESS) {
    readings.used_bytes = static_cast<int64_t>(memory.used);
    readings.total_bytes = static_cast<int64_t>(memory.total);
  }
  return readings;
}

}  // namespace plimsoll::gpu
