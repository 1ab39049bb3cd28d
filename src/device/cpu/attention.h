#pragma once

#include "device/cpu/processor.h"

namespace plimsoll::cpu {

// Throws for a shape that the kernels cannot take.
void check_attention_shape(const AttentionShape& shape);

int64_t attention_workspace_bytes(const AttentionOp& op, int thread_count);
void run_attention(const Processor& processor, const Batch& batch, const AttentionOp& op,
                   std::byte* workspace);

}  // namespace plimsoll::cpu
