#pragma once

// An 8-bit page lies as a bf16 one does, with a byte for each element. The kernel widens it a span
// at a time.

#include "device/cpu/kernel_set.h"

namespace plimsoll::cpu {

inline constexpr int kSpanTokens = 128;

// A KV head's keys and values in one block.
[[gnu::always_inline]] constexpr int64_t block_elements(const AttentionShape& shape) {
  return int64_t{2} * kBlockTokens * shape.head_size;
}

template <typename Element>
[[gnu::always_inline]] inline Element* head_in_page(const AttentionOp& op, int32_t page,
                                                    int kv_head) {
  return reinterpret_cast<Element*>(op.pages + page * op.shape.page_bytes()) +
         kv_head * block_elements(op.shape);
}

}  // namespace plimsoll::cpu
