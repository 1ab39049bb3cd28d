#pragma once

// The fused operations that models are written in. Pointers are device addresses. Activations are
// dense, row-major bf16; sums are fp32.

#include <cstddef>
#include <cstdint>

#include "base/bf16.h"
#include "device/batch.h"
#include "device/weight_format.h"

namespace plimsoll {

// [outputs, inputs], as checkpoints store it. A plain vector may be one row or one column.
struct Matrix {
  std::byte* data = nullptr;
  int rows = 0;
  int columns = 0;
  WeightFormat format = WeightFormat::kPackedBf16;
  // For a coded one: its columns are stored in an order of their own, which it holds too.
  bool is_reordered = false;
  bool is_on_host = false;  // in memory from Device::host_mapper()
  // For an FP8 one: all groups of a row have the same scale, and a product may round each row of
  // its normed input to FP8 too, with the scale that takes the largest magnitude to 448.
  bool rounds_inputs = false;
};

// x * (offset + weight) / sqrt(mean(x^2) + epsilon). Without a weight, it is skipped.
struct RmsNorm {
  const Bf16* weight = nullptr;
  float epsilon = 0;
  float offset = 0;  // 0 or 1
};

// output[row] = table[the batch's token in that row - first_token], or zeros beyond the table.
struct EmbedOp {
  Matrix table;
  int rows = 0;
  Bf16* output = nullptr;
  TokenId first_token = 0;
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

enum class CacheFormat {
  kBf16,
  kFp8,  // keys and values are rounded by to_fp8(), with no scale
};

struct AttentionShape {
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int window_tokens = 0;  // a row sees this many tokens, itself included; 0: all before it
  // Each q head is followed by a gate of its size, whose sigmoid multiplies the head's output.
  bool is_gated = false;
  CacheFormat cache_format = CacheFormat::kBf16;

  bool operator==(const AttentionShape&) const = default;

  constexpr int q_stride() const { return is_gated ? 2 * head_size : head_size; }
  constexpr int qkv_width() const { return heads * q_stride() + 2 * kv_heads * head_size; }
  // One block's keys and values in one layer. Their order inside a page is the device's own.
  int64_t page_bytes() const {
    return int64_t{2} * kBlockTokens * kv_heads * head_size *
           (cache_format == CacheFormat::kFp8 ? 1 : 2);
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

struct DeltaShape {
  static constexpr int kTaps = 4;

  int key_heads = 0;
  int value_heads = 0;  // head j uses key head j / (value_heads / key_heads)
  int key_size = 0;
  int value_size = 0;

  bool operator==(const DeltaShape&) const = default;

  constexpr int key_width() const { return key_heads * key_size; }
  constexpr int value_width() const { return value_heads * value_size; }
  constexpr int convolved_width() const { return 2 * key_width() + value_width(); }
  // One sequence's state in one layer: a float matrix for each value head, and the convolution's
  // last inputs. Their order inside a page is the device's own.
  constexpr int64_t page_bytes() const {
    return int64_t{sizeof(float)} * value_width() * key_size +
           int64_t{sizeof(Bf16)} * (kTaps - 1) * convolved_width();
  }
};

// Gated DeltaNet, between its projections. For each token and value head, with the state S:
//   q, k, v = silu(a causal convolution of each channel), then q and k are divided by
//             sqrt(sum of squares + 1e-6), and q by sqrt(key_size)
//   S = S * exp(-exp(decay_log) * softplus(a + decay_bias))
//   S = S + sigmoid(b) * k (v - S^T k)^T
//   output = norm(S^T q) * silu(z)
// A segment has one or two pages in the group's table. It starts from the first, or from zeros if
// it has no cached tokens, and leaves its state in the last.
struct DeltaOp {
  const Bf16* qkvz = nullptr;    // [rows, convolved_width() + value_width()]
  const float* gates = nullptr;  // [rows, 2 * value_heads]: every b, then every a
  int rows = 0;
  DeltaShape shape;
  const Bf16* taps = nullptr;           // [convolved_width(), kTaps], the oldest input's first
  const float* decay_logs = nullptr;    // one a value head
  const float* decay_biases = nullptr;  // one a value head
  RmsNorm norm;                         // of each value head
  int cache_group = 0;
  std::byte* pages = nullptr;  // this layer's page p is at pages + p * shape.page_bytes()
  Bf16* output = nullptr;      // [rows, value_width()]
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
