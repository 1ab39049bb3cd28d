#pragma once

#include "device/cpu/processor.h"
#include "device/tower_operations.h"

namespace plimsoll::cpu {

int64_t patch_attention_workspace_bytes(const PatchAttentionOp& op, int thread_count);
void run_patch_attention(const Processor& processor, const PatchAttentionOp& op,
                         std::byte* workspace);

}  // namespace plimsoll::cpu
