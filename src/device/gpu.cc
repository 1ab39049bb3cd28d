#include "device/gpu.h"

#include <dlfcn.h>

#include <filesystem>

#include "base/error.h"
#include "base/files.h"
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

// bin/plimsoll finds lib/libplimsoll_cuda.so, wherever the two have been moved together.
fs::path plugin_path() {
  std::error_code ignored;
  return fs::read_symlink("/proc/self/exe", ignored).parent_path().parent_path() / "lib" /
         "libplimsoll_cuda.so";
}

GpuSearch unusable(std::string problem) {
  return {.hardware_is_present = true, .problem = std::move(problem)};
}

}  // namespace

GpuSearch find_gpu() {
  // Neither library is ever closed: both start threads and register exit handlers.
  if (::dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) {
    if (!has_nvidia_display_device()) return {.problem = "this machine has no NVIDIA GPU"};
    return unusable(
        "an NVIDIA GPU is present, but its driver (libcuda.so.1) is not\n"
        "  install the driver, or start the container with --gpus all");
  }
  const fs::path path = plugin_path();
  if (!fs::exists(path)) {
    return unusable(
        fmt::format("this build has no CUDA plug-in ({})\n"
                    "  install the CUDA toolkit, put nvcc on PATH and run `make build` again",
                    path.string()));
  }
  void* const plugin = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const entry = plugin == nullptr ? nullptr : ::dlsym(plugin, "plimsoll_find_gpu");
  if (entry == nullptr) {
    return unusable(fmt::format(
        "the CUDA plug-in does not load: {}\n"
        "  put the CUDA toolkit's libraries on LD_LIBRARY_PATH, or run `make build` again",
        ::dlerror()));
  }
  GpuSearch search;
  reinterpret_cast<decltype(&plimsoll_find_gpu)>(entry)(&search);
  return search;
}

}  // namespace plimsoll
