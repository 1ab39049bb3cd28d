// The plug-in's entry: finds the GPU, says why it is unusable, and watches its memory.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <sstream>

#include "base/environment.h"
#include "base/error.h"
#include "device/cuda/cuda_device.h"
#include "device/cuda/nvml.h"
#include "device/gpu_plugin.h"

namespace plimsoll::gpu {
namespace {

int attribute(CUdevice device, CUdevice_attribute name) {
  int value = 0;
  check(cuDeviceGetAttribute(&value, name, device), "describing itself");
  return value;
}

// 90 for 9.0.
int capability_of(CUdevice device) {
  return 10 * attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
         attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

constexpr int kHopper = 90;

int used_capability_of(CUdevice device) {
  return environment_variable("PLIMSOLL_CUDA_PORTABLE") == "1" ? 0 : capability_of(device);
}

bool has_warpgroups(CUdevice device) {
  return used_capability_of(device) == kHopper &&
         std::string_view(PLIMSOLL_CUDA_ARCHITECTURES).find("90a") != std::string_view::npos;
}

GpuCard card_of(CUdevice device) {
  std::array<char, 256> name{};
  std::array<char, 32> bus_id{};
  size_t total_bytes = 0;
  check(cuDeviceGetPCIBusId(bus_id.data(), bus_id.size(), device), "describing itself");
  check(cuDeviceGetName(name.data(), name.size(), device), "describing itself");
  check(cuDeviceTotalMem(&total_bytes, device), "describing itself");
  return {name.data(),
          static_cast<int64_t>(total_bytes),
          attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          attribute(device, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
          canonical_bus_id(bus_id.data()),
          has_warpgroups(device),
          device};
}

// Code for X.Y runs on X.Y and later minor versions; with the suffix "a", on X.Y alone.
bool has_kernels_for(int capability) {
  std::istringstream architectures(PLIMSOLL_CUDA_ARCHITECTURES);
  for (std::string architecture; architectures >> architecture;) {
    const int built = std::stoi(architecture);
    if (built == capability) return true;
    if (!architecture.ends_with('a') && built / 10 == capability / 10 && built < capability)
      return true;
  }
  return false;
}

// cuBLASLt loads its kernels into every context of the process, and they stay in the others' when
// ours has gone.
bool may_use_cublas(CUdevice device) {
  const std::string choice = environment_variable("PLIMSOLL_CUDA_PRODUCTS").value_or("");
  if (choice == "cublas" || choice == "own") return choice == "cublas";
  if (!choice.empty())
    fail_input("PLIMSOLL_CUDA_PRODUCTS is '{}', but it must be cublas or own", choice);
  unsigned flags = 0;
  int has_other_context = 0;
  check(cuDevicePrimaryCtxGetState(device, &flags, &has_other_context), "describing itself");
  return has_other_context == 0;
}

Context::Abilities abilities_of(CUdevice device) {
  return {.overlaps_kernels = used_capability_of(device) >= kHopper,
          .has_warpgroups = has_warpgroups(device),
          .uses_cublas = may_use_cublas(device)};
}

class CudaGpu final : public Gpu {
 public:
  explicit CudaGpu(CUdevice device) : device_(device), card_(card_of(device)), nvml_(Nvml::open()) {
    if (nvml_ && !nvml_->free_bytes(card_.bus_id)) nvml_.reset();
  }

  const GpuCard& card() const override { return card_; }

  GpuReadings readings() const override {
    return nvml_ ? nvml_->readings(card_.bus_id) : GpuReadings();
  }

  int64_t process_bytes() const override {
    for (const MemoryHolder& holder : holders()) {
      if (holder.pid == ::getpid()) return holder.bytes;
    }
    // A container hides our pid, so the fall in free memory has to stand for it.
    const std::lock_guard lock(mutex_);
    return context_.expired() ? 0 : std::max<int64_t>(free_without_us_bytes_ - free_bytes(), 0);
  }

  int64_t free_bytes() const override {
    if (const std::optional<int64_t> bytes = nvml_ ? nvml_->free_bytes(card_.bus_id) : std::nullopt)
      return *bytes;
    const std::lock_guard lock(mutex_);
    const std::shared_ptr<Context> context = context_.lock();
    if (!context) return card_.total_bytes;
    const Context::Current current(*context);
    size_t bytes = 0;
    size_t total_bytes = 0;
    check(cuMemGetInfo(&bytes, &total_bytes), "reporting its free memory");
    return static_cast<int64_t>(bytes);
  }

  bool sees_own_process() const override {
    return std::ranges::count(holders(), ::getpid(), &MemoryHolder::pid) > 0;
  }

  std::vector<MemoryHolder> other_holders() const override {
    std::vector<MemoryHolder> others = holders();
    std::erase_if(others, [](const MemoryHolder& holder) { return holder.pid == ::getpid(); });
    return others;
  }

  std::unique_ptr<Device> open_with(ContextKind kind) override {
    const int64_t free_before_bytes = free_bytes();
    const auto context = std::make_shared<Context>(device_, *this, abilities_of(device_), kind);
    std::unique_ptr<Device> device = open_cuda_device(context);
    // Not sooner, or a scrape would hold its network thread for as long as the driver takes.
    const std::lock_guard lock(mutex_);
    context_ = context;
    free_without_us_bytes_ =
        nvml_ ? free_before_bytes : free_bytes() + device->sizing().traits().context_bytes;
    return device;
  }

 private:
  std::vector<MemoryHolder> holders() const {
    return nvml_ ? nvml_->holders(card_.bus_id) : std::vector<MemoryHolder>();
  }

  const CUdevice device_;
  const GpuCard card_;
  std::unique_ptr<Nvml> nvml_;
  mutable std::recursive_mutex mutex_;
  std::weak_ptr<Context> context_;
  int64_t free_without_us_bytes_ = 0;
};

void check_usable(CUdevice device) {
  constexpr int kOldestCapability = 80;
  const int capability = capability_of(device);
  const std::string card = fmt::format("{} (compute capability {}.{})", card_of(device).name,
                                       capability / 10, capability % 10);
  if (capability < kOldestCapability) {
    fail_input("{} is too old\n  Plimsoll needs 8.0 or later: an A100, an RTX 30, or newer", card);
  }
  if (!has_kernels_for(capability)) {
    fail_input(
        "this build has kernels for {}, but not for {}\n  build or install from source on this "
        "machine",
        PLIMSOLL_CUDA_ARCHITECTURES, card);
  }
  if (attribute(device, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) == 0) {
    fail_input("{} cannot map memory in pages\n  on a virtual GPU, enable unified memory", card);
  }
  int driver_version = 0;
  check(cuDriverGetVersion(&driver_version), "describing its driver");
  if (driver_version / 1000 < CUDA_VERSION / 1000) {
    fail_input(
        "the driver is for CUDA {}, but this build needs CUDA {}\n"
        "  update the driver, or build with an older toolkit",
        driver_version / 1000, CUDA_VERSION / 1000);
  }
}

GpuSearch search_for_gpu(int index) {
  const CUresult status = cuInit(0);
  if (status == CUDA_ERROR_NO_DEVICE || status == CUDA_ERROR_STUB_LIBRARY) {
    return {.problem = "the driver shows no GPU; see whether CUDA_VISIBLE_DEVICES hides it"};
  }
  if (status != CUDA_SUCCESS) {
    fail_input("the driver does not start: {}\n  see what nvidia-smi says; after an update, reboot",
               describe(status));
  }
  int count = 0;
  check(cuDeviceGetCount(&count), "being found");
  if (index >= count) {
    return {.hardware_is_present = true,
            .problem = fmt::format("there is no GPU {}: they count from 0, and {} can be seen\n"
                                   "  check --device-ids and CUDA_VISIBLE_DEVICES",
                                   index, count),
            .visible_count = count};
  }
  CUdevice device = 0;
  check(cuDeviceGet(&device, index), "being found");
  check_usable(device);
  return {.gpu = std::make_unique<CudaGpu>(device),
          .hardware_is_present = true,
          .visible_count = count};
}

}  // namespace
}  // namespace plimsoll::gpu

void plimsoll_find_gpu(int index, plimsoll::GpuSearch* search) {
  try {
    *search = plimsoll::gpu::search_for_gpu(index);
  } catch (const plimsoll::Error& error) {
    *search = {.hardware_is_present = true, .problem = error.what()};
  }
}

void plimsoll_survey_gpus(plimsoll::GpuSurvey* survey) {
  if (const auto nvml = plimsoll::gpu::Nvml::open()) {
    survey->gpus = nvml->survey();
  } else {
    survey->problem = "the driver's libnvidia-ml.so.1 is missing or does not start; see nvidia-smi";
  }
}
