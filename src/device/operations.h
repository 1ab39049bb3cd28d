#pragma once

// The fused operations that models are written in. Pointers are device addresses. Activations are
// dense, row-major bf16; sums are fp32.

#include <cstddef>
#include <cstdint>

#include "base/bf16.h"
#include "device/batch.h"

namespace plimsoll {

enum class WeightFormat {
  kPlainBf16,   // row-major, for vectors
  kPackedBf16,  // in the order that the device's products read; only the device can index it
};

// [outputs, inputs], as checkpoints store it. A plain vector may be one row or one column.
struct Matrix {
  std::byte* data = nullptr;
  int rows = 0;
  int columns = 0;
  WeightFormat format = WeightFormat::kPackedBf16;
};

// x * weight / sqrt(mean(x^2) + epsilon). Without a weight, it is skipped.
struct RmsNorm {
  const Bf16* weight = nullptr;
  float epsilon = 0;
};

// output[row] = table[the batch's token in that row].
struct EmbedOp {
  Matrix table;
  int rows = 0;
  Bf16* output = nullptr;
};

enum class Epilogue {
  kStore,       // bf16 [rows, weight.rows]
  kAdd,         // the same, added to what the output holds
  kSwiGlu,      // bf16 [rows, weight.rows / 2]: silu(first half) * second half
  kStoreFloat,  // float [rows, weight.rows]
};

// output = epilogue(norm(input) * weight^T + bias).
struct LinearOp {
  const Bf16* input = nullptr;  // [rows, weight.columns]
  int rows = 0;
  RmsNorm norm;
  Matrix weight;
  const Bf16* bias = nullptr;
  Epilogue epilogue = Epilogue::kStore;
  void* output = nullptr;
};

struct AttentionShape {
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int window_tokens = 0;  // a row sees this many tokens, itself included; 0: all before it

  bool operator==(const AttentionShape&) const = default;

  int qkv_width() const { return (heads + 2 * kv_heads) * head_size; }
  // One block's keys and values in one layer. Their order inside a page is the device's own.
  int64_t page_bytes() const {
    return int64_t{2} * kBlockTokens * kv_heads * head_size * int64_t{sizeof(Bf16)};
  }
};

// Channels i and i + pair_count of a head turn by position.axes[axis] * radians_per_position.
struct RotaryPair {
  float radians_per_position = 0;
  int32_t axis = 0;
};

struct Rotary {
  const RotaryPair* pairs = nullptr;
  int pair_count = 0;  // channels from 2 * pair_count on do not turn
  float scale = 1;     // multiplies the turned channels, for YaRN
};

// Normalises each head of q and k, turns them, writes k and v to the cache, then attends causally
// with scores scaled by 1 / sqrt(head_size). Unwritten parts of a page may hold anything, NaN too.
struct AttentionOp {
  Bf16* qkv = nullptr;  // [rows, shape.qkv_width()]: all q heads, then k, then v. Overwritten.
  int rows = 0;
  AttentionShape shape;
  RmsNorm q_norm;
  RmsNorm k_norm;
  Rotary rotary;
  int cache_group = 0;         // which of the batch's page tables
  std::byte* pages = nullptr;  // this layer's page p is at pages + p * shape.page_bytes()
  Bf16* output = nullptr;      // [rows, heads * head_size]
};

// output[i] = input[the row of pick first_pick + i].
struct GatherOp {
  const Bf16* input = nullptr;
  int width = 0;
  int first_pick = 0;
  int pick_count = 0;
  Bf16* output = nullptr;
};

// Fills the results of a slice of the batch's picks. Sampling applies, in order: edits,
// temperature, min_p, top_k, top_p, each keeping ties; then the largest logit plus noise wins.
struct PickOp {
  float* logits = nullptr;  // [pick_count, vocabulary_size]. Overwritten.
  int vocabulary_size = 0;
  int first_pick = 0;
  int pick_count = 0;
};

}  // namespace plimsoll
