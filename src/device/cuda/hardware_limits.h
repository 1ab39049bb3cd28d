#pragma once

#include "device/cuda/gemm.h"
#include "device/cuda/kernels.h"

namespace plimsoll::gpu {

// The best rates of a plain read and of a large library product. The context is current.
HardwareLimits time_hardware(const Context& context, const Queue& queue, Gemm& gemm,
                             std::span<const std::byte> readable, std::span<std::byte> writable);

}  // namespace plimsoll::gpu
