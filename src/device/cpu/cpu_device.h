#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "device/device.h"

namespace plimsoll {

enum class CpuKernels { kPortable, kAvx2, kAvx2Vnni, kAvx512, kAvx512Vnni, kAvx512Bf16 };

// "portable", "avx2", "avx2_vnni", "avx512", "avx512_vnni", "avx512_bf16".
std::string_view cpu_kernels_name(CpuKernels kernels);
bool cpu_supports(CpuKernels kernels);

struct CpuOptions {
  int thread_count = 1;
  // By default, those that PLIMSOLL_CPU_KERNELS names, or else the best that the CPU supports.
  std::optional<CpuKernels> kernels;
};

std::unique_ptr<Sizing> make_cpu_sizing(const CpuOptions& options);
std::unique_ptr<Device> open_cpu_device(const CpuOptions& options);

}  // namespace plimsoll
