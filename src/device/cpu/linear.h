#pragma once

#include "device/cpu/processor.h"

namespace plimsoll::cpu {

int64_t linear_workspace_bytes(const LinearOp& op, const KernelSet& kernels, int thread_count);
void run_linear(const Processor& processor, const LinearOp& op, std::byte* workspace);

}  // namespace plimsoll::cpu
