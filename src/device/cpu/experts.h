#pragma once

#include "device/cpu/processor.h"
#include "device/expert_operations.h"

namespace plimsoll::cpu {

int64_t experts_workspace_bytes(const ExpertsOp& op, const KernelSet& kernels, int thread_count);
void run_experts(const Processor& processor, const ExpertsOp& op, std::byte* workspace);

}  // namespace plimsoll::cpu
