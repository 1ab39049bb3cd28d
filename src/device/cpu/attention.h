#pragma once

#include "device/cpu/processor.h"

namespace plimsoll::cpu {

void find_turns(const Rotary& rotary, const Position& position, Turns& turns);
// Stores the keys and values of a row of op.qkv.
void write_row_to_page(const AttentionOp& op, const Bf16* row, int32_t page, int token,
                       bool is_last);

// Throws for a shape that the kernels cannot take.
void check_attention_shape(const AttentionShape& shape);

int64_t attention_workspace_bytes(const AttentionOp& op, int thread_count);
void run_attention(const Processor& processor, const Batch& batch, const AttentionOp& op,
                   std::byte* workspace);

}  // namespace plimsoll::cpu
