#pragma once

// Weights, keys and values all lie in panels, so that one product kernel serves all three. A panel
// holds 16 outputs. For each pair of inputs it has one cache line: [output][2].

#include <cstddef>
#include <cstdint>

#include "base/arithmetic.h"
#include "device/operations.h"

namespace plimsoll::cpu {

inline constexpr int kPanelOutputs = 16;
inline constexpr int kLineElements = 2 * kPanelOutputs;
inline constexpr int kLineBytes = kLineElements * sizeof(Bf16);
// The most outputs that any kernel reads side by side. Matrices are padded to it.
inline constexpr int kWidestStrip = 64;

// Where an element lies among consecutive panels that are `input_count` deep.
constexpr int64_t panel_index(int output, int input, int input_count) {
  const int64_t line = int64_t{output / kPanelOutputs} * ceil_div(input_count, 2) + input / 2;
  return line * kLineElements + int64_t{output % kPanelOutputs} * 2 + input % 2;
}

// A page holds, for each KV head, its keys (one panel whose outputs are the tokens) and then its
// values (panels whose outputs are the channels).
static_assert(kBlockTokens == kPanelOutputs);

inline Bf16* keys_in_page(const AttentionOp& op, int32_t page, int kv_head) {
  return reinterpret_cast<Bf16*>(op.pages + page * op.shape.page_bytes()) +
         int64_t{kv_head} * 2 * kBlockTokens * op.shape.head_size;
}

// From a head's keys to its values.
constexpr int values_offset(int head_size) {
  return kBlockTokens * head_size;
}

// One segment's share of a PageTable.
struct SegmentPages {
  const int32_t* pages;
  int first_block;

  int32_t page_of_block(int block) const { return pages[block - first_block]; }
};

int64_t stored_bytes(const Matrix& matrix);
// Touches only the bytes of those rows, so threads may store different rows at once.
void store_rows(const Matrix& matrix, int first_row, int row_count, const Bf16* rows);
void load_row(const Matrix& matrix, int row, Bf16* output);

}  // namespace plimsoll::cpu
