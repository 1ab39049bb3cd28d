#include "device/gpu.h"

#include <dlfcn.h>

#include <filesystem>

#include "base/error.h"
#include "base/files.h"
#include "base/installation.h"
#include "device/gpu_plugin.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

bool has_nvidia_display_device() {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator("/sys/bus/pci/devices", ignored)) {
    if (try_read_file(entry.path() / "vendor").value_or("").starts_with("0x10de") &&
        try_read_file(entry.path() / "class").value_or("").starts_with("0x03")) {
      return true;
    }
  }
  return false;
}

struct PluginEntry {
  void* function = nullptr;
  bool hardware_is_present = true;
  std::string problem;
};

// Neither library is ever closed: both start threads and register exit handlers.
PluginEntry find_entry(const char* name) {
  if (::dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) {
    if (!has_nvidia_display_device()) {
      return {.hardware_is_present = false, .problem = "this machine has no NVIDIA GPU"};
    }
    return {.problem =
                "an NVIDIA GPU is present, but its driver (libcuda.so.1) is not\n"
                "  install the driver, or start the container with --gpus all"};
  }
  const fs::path path = installed_path("lib/libplimsoll_cuda.so");
  if (!fs::exists(path)) {
    return {.problem = fmt::format(
                "this build has no CUDA plug-in ({})\n"
                "  install the CUDA toolkit, put nvcc on PATH, and build or install again",
                path.string())};
  }
  void* const plugin = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (void* const function = plugin == nullptr ? nullptr : ::dlsym(plugin, name)) return {function};
  return {.problem = fmt::format("the CUDA plug-in does not load: {}\n"
                                 "  run `pip install 'plimsoll-llm[cuda]'`, or put the CUDA "
                                 "toolkit's libraries on LD_LIBRARY_PATH",
                                 ::dlerror())};
}

}  // namespace

GpuSearch find_gpu(int index) {
  const PluginEntry entry = find_entry("plimsoll_find_gpu");
  GpuSearch search{.hardware_is_present = entry.hardware_is_present, .problem = entry.problem};
  if (entry.function != nullptr)
    reinterpret_cast<decltype(&plimsoll_find_gpu)>(entry.function)(index, &search);
  return search;
}

GpuSurvey survey_gpus() {
  const PluginEntry entry = find_entry("plimsoll_survey_gpus");
  GpuSurvey survey{.problem = entry.hardware_is_present ? entry.problem : ""};
  if (entry.function != nullptr)
    reinterpret_cast<decltype(&plimsoll_survey_gpus)>(entry.function)(&survey);
  return survey;
}

}  // namespace plimsoll
