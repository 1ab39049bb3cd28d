#pragma once

#include "device/cpu/processor.h"
#include "device/operations.h"

namespace plimsoll::cpu {

void check_delta_shape(const DeltaShape& shape);
int64_t delta_workspace_bytes(const DeltaOp& op, int thread_count);
void run_delta(const Processor& processor, const Batch& batch, const DeltaOp& op,
               std::byte* workspace);

}  // namespace plimsoll::cpu
