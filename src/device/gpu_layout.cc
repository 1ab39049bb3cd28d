#include "device/gpu_layout.h"

#include <bit>

#include "base/arithmetic.h"
#include "memory/arena.h"

namespace plimsoll {
namespace {

// Puts `bytes` at the end of a layout, and returns where they start.
int64_t append(int64_t& total_bytes, int64_t bytes) {
  const int64_t offset_bytes = total_bytes;
  total_bytes += round_up(bytes, Arena::kAlignmentBytes);
  return offset_bytes;
}

constexpr int64_t kBf16Bytes = sizeof(Bf16);
constexpr int64_t kWordBytes = sizeof(int32_t);

}  // namespace

int row_bucket(int rows) {
  const auto power = static_cast<int>(std::bit_ceil(static_cast<unsigned>(rows)));
  if (rows <= kSkinnyRows) return power;
  return round_up(rows, std::max(power / 8, 8));
}

LinearWorkspace::LinearWorkspace(const LinearOp& op) {
  if (op.rows <= kSkinnyRows) return;
  const int64_t rows = op.rows;
  normed = append(total_bytes, op.norm.weight ? rows * op.weight.columns * kBf16Bytes : 0);
  gate_up = append(total_bytes,
                   op.epilogue == Epilogue::kSwiGlu ? rows * op.weight.rows * kBf16Bytes : 0);
  gemm = append(total_bytes, kGemmWorkspaceBytes);
}

int decode_chunk_limit(const GpuCard& card, const AttentionShape& shape, int segments) {
  constexpr int kBlocksPerMultiprocessor = 2;
  return segments + ceil_div(kBlocksPerMultiprocessor * card.multiprocessors, shape.kv_heads);
}

AttentionWorkspace::AttentionWorkspace(const GpuCard& card, const AttentionOp& op) {
  const int64_t heads = int64_t{decode_chunk_limit(card, op.shape, op.rows)} * op.shape.heads;
  partial_outputs = append(total_bytes, heads * op.shape.head_size * kBf16Bytes);
  partial_log_sums = append(total_bytes, heads * kWordBytes);
}

StreamStorage::StreamStorage(const GpuCard& card, const StreamSpec& spec) {
  const int64_t rows = spec.limits.rows;
  const int64_t segments = spec.limits.segments;
  constexpr int64_t kPaddingBytes = 16 * Arena::kAlignmentBytes;  // between one part's arrays
  results_bytes = rows * int64_t{sizeof(PickResult)};
  inputs_bytes = rows * int64_t{sizeof(TokenId) + sizeof(Position) + sizeof(Pick)} +
                 (segments + 1) * kWordBytes +
                 (spec.limits.pages + spec.limits.mask_words) * kWordBytes +
                 spec.limits.edits * int64_t{sizeof(LogitEdit)} + kPaddingBytes;
  for (const AttentionShape& shape : spec.cache_groups) {
    const int group_size = shape.heads / shape.kv_heads;
    const int64_t tiles = int64_t{decode_chunk_limit(card, shape, spec.limits.segments)} *
                              ceil_div(group_size, kDecodeTilePairs) +
                          rows * group_size / kPrefillTilePairs + segments;
    inputs_bytes += (rows + 3 * (segments + 1) + 4 * tiles) * kWordBytes + kPaddingBytes;
  }
  slots = append(total_bytes, segments * kWordBytes);
  results = append(total_bytes, results_bytes);
  inputs = append(total_bytes, inputs_bytes);
}

}  // namespace plimsoll
