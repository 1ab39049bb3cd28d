#include "device/gpu_layout.h"

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "device/gpu_experts.h"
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

// Slices are about equal, and start where a product's widest loads and stores may.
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
  int64_t words = rows + 3 * (segments + 1);
  const auto* const shape = std::get_if<AttentionShape>(&cache);
  if (shape == nullptr) return words + kWordsPerTile * (rows / kDeltaChunkRows + segments);
  constexpr int64_t kWordsPerChunk = 8;
  const DecodeLimits decode(card, *shape, limits.segments);
  words += kWordsPerChunk * decode.chunks + int64_t{decode.partial_chunks} * decode_columns(*shape);
  if (const int tile_rows = hopper_tile_rows(*shape); tile_rows > 0) {
    words += kWordsPerChunk * (rows / tile_rows + segments + 2 * hopper_wave_tiles(card, *shape));
  }
  const int64_t pairs = rows * (shape->heads / shape->kv_heads);
  return words + kWordsPerTile * (pairs / prefill_tile_pairs(shape->head_size) + segments);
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
      row_bytes(spans * kSpanColumns * lower_code_bits(matrix.format) / 8),
      row_scales_bytes(spans * span_scales_bytes(matrix.format)) {
  append(total_bytes, int64_t{matrix.rows} * row_bytes);
  scales = append(total_bytes, int64_t{matrix.rows} * row_scales_bytes);
  column_order = append(total_bytes, matrix.is_reordered ? matrix.columns * kWordBytes : 0);
}

LinearWorkspace::LinearWorkspace(const LinearOp& op) {
  const LinearPath path = linear_path(op);
  const int64_t rows = op.rows;
  prepares_input =
      op.weight.is_reordered || (op.norm.weight != nullptr && path != LinearPath::kSkinny);
  int64_t prepared_row_bytes = prepares_input ? op.weight.columns * kBf16Bytes : 0;
  if (op.weight.rounds_inputs && path != LinearPath::kSkinny) {
    prepared_row_bytes = std::max<int64_t>(prepared_row_bytes, CodedLayout(op.weight).row_bytes);
    input_scales = append(total_bytes, rows * kWordBytes);
  }
  prepared = append(total_bytes, rows * prepared_row_bytes);
  if (path == LinearPath::kSkinny) return;
  gemm = append(total_bytes, kGemmWorkspaceBytes);
  if (path == LinearPath::kTiled) return;
  if (op.epilogue == Epilogue::kSwiGlu)
    gate_up = append(total_bytes, rows * op.weight.rows * kBf16Bytes);
  if (path == LinearPath::kGemm) return;
  slice_rows = slice_rows_of(op.weight);
  expanded = append(total_bytes, kBf16Bytes * slice_rows * op.weight.columns);
}

ExpertsWorkspace::ExpertsWorkspace(const ExpertsOp& op) {
  constexpr int kMostDirectRows = 8;
  constexpr int kMeanPairsForSmallTiles = 24;
  const int pairs = op.rows * op.routing.chosen_count;
  const int experts = op.routing.expert_count;
  is_direct = op.rows == 1 || (op.rows <= kMostDirectRows && 2 * pairs <= experts);
  gated = append(total_bytes, kBf16Bytes * pairs * op.width());
  if (is_direct) return;
  tile_pairs = pairs <= kMeanPairsForSmallTiles * experts ? kFewExpertPairs : kManyExpertPairs;
  const auto tiles_of = [&](int size) { return std::min(pairs, op.held_count() + pairs / size); };
  most_tiles = tiles_of(tile_pairs);
  normed = append(total_bytes, kBf16Bytes * op.rows * op.hidden_size());
  choices = append(total_bytes, pairs * int64_t{sizeof(ExpertChoice)});
  sorted_pairs = append(total_bytes, pairs * kWordBytes);
  tiles = append(total_bytes, tiles_of(kFewExpertPairs) * int64_t{sizeof(ExpertTile)});
  results = append(total_bytes, kBf16Bytes * pairs * op.hidden_size());
}

int hopper_tile_rows(const AttentionShape& shape) {
  if (shape.cache_format != CacheFormat::kBf16) return 0;
  return kHopperTilePairs / (shape.heads / shape.kv_heads);
}

int hopper_wave_tiles(const GpuCard& card, const AttentionShape& shape) {
  return card.multiprocessors / shape.kv_heads;
}

int decode_columns(const AttentionShape& shape) {
  return shape.kv_heads * ceil_div(shape.heads / shape.kv_heads, kDecodeTileHeads);
}

DecodeLimits::DecodeLimits(const GpuCard& card, const AttentionShape& shape, int segments)
    : wave_chunks(std::max(decode_blocks_per_multiprocessor(shape.head_size) *
                               card.multiprocessors / decode_columns(shape),
                           1)),
      tail_segments(segments > wave_chunks ? wave_chunks / 2 : 0),
      chunks(segments + wave_chunks - 1 + (kTailChunks - 1) * tail_segments),
      partial_chunks(wave_chunks + kTailChunks * tail_segments) {}

AttentionWorkspace::AttentionWorkspace(const GpuCard& card, const AttentionOp& op) {
  int64_t heads = int64_t{DecodeLimits(card, op.shape, op.rows).partial_chunks} * op.shape.heads;
  // Decoding begins when the prefill's results are joined.
  if (op.rows > 1 && hopper_tile_rows(op.shape) > 0) {
    heads = std::max(
        heads, int64_t{hopper_wave_tiles(card, op.shape)} * op.shape.kv_heads * kHopperTilePairs);
  }
  partial_means = append(total_bytes, heads * op.shape.head_size * kWordBytes);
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
