#pragma once

#include "device/cuda/gemm.h"
#include "device/cuda/kernels.h"

namespace plimsoll::gpu {

// Queues a LinearOp by its linear_path().
void run_linear(const Queue& queue, Gemm& gemm, const GpuCard& card, const LinearOp& op,
                std::byte* workspace);

}  // namespace plimsoll::gpu
