#include "device/gpu_layout.h"

#include <algorithm>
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

// Half of an H100's L2 cache would be quicker to read back, but fills too few multiprocessors.
constexpr int64_t kExpandedSliceBytes = 64 * kMiB;

// Slices are about equal, and start where cuBLASLt's widest loads and stores may.
int slice_rows_of(const Matrix& weight) {
  constexpr int kGranuleRows = 128;
  const int64_t slices = ceil_div(kBf16Bytes * weight.rows * weight.columns, kExpandedSliceBytes);
  return std::min(round_up(ceil_div(weight.rows, static_cast<int>(slices)), kGranuleRows),
                  weight.rows);
}

// Those of one cache group in a packed batch, beside its pages.
int64_t group_words(const GpuCard& card, const BatchLimits& limits, const CacheShape& cache) {
  constexpr int kWordsPerTile = 4;
  const int64_t rows = limits.rows;
  const int64_t segments = limits.segments;
  int64_t tiles = rows / kDeltaChunkRows + segments;
  if (const auto* shape = std::get_if<AttentionShape>(&cache)) {
    const int group_size = shape->heads / shape->kv_heads;
    tiles = int64_t{decode_chunk_limit(card, *shape, limits.segments)} *
                ceil_div(group_size, kDecodeTilePairs) +
            rows * group_size / prefill_tile_pairs(shape->head_size) + segments;
  }
  return rows + 3 * (segments + 1) + kWordsPerTile * tiles;
}

}  // namespace

int row_bucket(int rows) {
  const auto power = static_cast<int>(std::bit_ceil(static_cast<unsigned>(rows)));
  if (rows <= kSkinnyRows) return power;
  return round_up(rows, std::max(power / 8, 8));
}

LinearPath linear_path(const LinearOp& op) {
  if (op.rows <= kSkinnyRows) return LinearPath::kSkinny;
  // The other two paths read each weight several times.
  if (op.weight.is_on_host) return LinearPath::kExpanded;
  if (!is_coded(op.weight.format)) return LinearPath::kGemm;
  return op.rows <= kLargestTiledRows ? LinearPath::kTiled : LinearPath::kExpanded;
}

CodedLayout::CodedLayout(const Matrix& matrix)
    : spans(ceil_div(matrix.columns, kSpanColumns)),
      row_bytes(spans * kSpanColumns * code_bits(matrix.format) / 8),
      row_scales_bytes(spans * kSpanColumns / group_columns(matrix.format) *
                       group_scale_bytes(matrix.format)) {
  append(total_bytes, int64_t{matrix.rows} * row_bytes);
  scales = append(total_bytes, int64_t{matrix.rows} * row_scales_bytes);
  column_order = append(total_bytes, matrix.is_reordered ? matrix.columns * kWordBytes : 0);
}

LinearWorkspace::LinearWorkspace(const LinearOp& op) {
  const LinearPath path = linear_path(op);
  const int64_t rows = op.rows;
  prepares_input =
      op.weight.is_reordered || (op.norm.weight != nullptr && path != LinearPath::kSkinny);
  if (prepares_input) prepared = append(total_bytes, rows * op.weight.columns * kBf16Bytes);
  if (path == LinearPath::kSkinny) return;
  gemm = append(total_bytes, kGemmWorkspaceBytes);
  if (path == LinearPath::kTiled) return;
  if (op.epilogue == Epilogue::kSwiGlu)
    gate_up = append(total_bytes, rows * op.weight.rows * kBf16Bytes);
  if (path == LinearPath::kGemm) return;
  slice_rows = slice_rows_of(op.weight);
  expanded = append(total_bytes, kBf16Bytes * slice_rows * op.weight.columns);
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

DeltaWorkspace::DeltaWorkspace(const DeltaOp& op) {
  const int64_t row_heads = int64_t{op.rows} * op.shape.value_heads;
  convolved = append(total_bytes, kBf16Bytes * op.rows * op.shape.convolved_width());
  rates = append(total_bytes, row_heads * 2 * kWordBytes);
  chunk_decays = append(total_bytes, row_heads * kWordBytes);
  chunk_matrices = append(total_bytes, row_heads * 2 * kDeltaChunkRows * kBf16Bytes);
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
  for (const CacheShape& shape : spec.cache_groups) {
    inputs_bytes += group_words(card, spec.limits, shape) * kWordBytes + kPaddingBytes;
  }
  slots = append(total_bytes, segments * kWordBytes);
  results = append(total_bytes, results_bytes);
  inputs = append(total_bytes, inputs_bytes);
}

}  // namespace plimsoll
