#pragma once

#include "device/cpu/processor.h"

namespace plimsoll::cpu {

// Enough rows to hide the reading of the weights, and few enough that their operands stay cached.
inline constexpr int kMostTaskRows = 16 * kTileRows;

// Of one row of a product's input.
int64_t slice_operands_bytes(WeightFormat format, const KernelSet& kernels);
int64_t row_operands_bytes(const Matrix& weight, const KernelSet& kernels);

int64_t linear_workspace_bytes(const LinearOp& op, const KernelSet& kernels, int thread_count);
void run_linear(const Processor& processor, const LinearOp& op, std::byte* workspace);

}  // namespace plimsoll::cpu
