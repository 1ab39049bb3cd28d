#pragma once

// How the CUDA device lays out its workspaces and batches. It is host code that needs no CUDA, so
// that the planner and the plug-in use the very same figures.

#include <cstdint>

#include "device/gpu.h"

namespace plimsoll {

inline constexpr int kSkinnyRows = 16;
inline constexpr int kLargestTiledRows = 256;
inline constexpr int64_t kGemmWorkspaceBytes = 32 * kMiB;

enum class LinearPath {
  kSkinny,    // one fused kernel of ours
  kTiled,     // our kernel for coded weights, which decodes them in registers
  kGemm,      // a product of bf16, by cuBLASLt or by us
  kExpanded,  // the same, on slices of the weights that are first decoded or fetched from the host
};

// The path on any GPU. Hopper's kernel may stand in for all but the first, in the same workspace.
LinearPath linear_path(const LinearOp& op);

constexpr int output_width(const LinearOp& op) {
  return op.epilogue == Epilogue::kSwiGlu ? op.weight.rows / 2 : op.weight.rows;
}

// A coded row is a run of spans, the last one padded. In a span, each of four lanes has its own
// columns together: eight neighbours out of each quarter. Offsets are in bytes.
inline constexpr int kSpanColumns = 128;

// A span's scales lie apart from its codes, and are followed by the codes' upper bits.
constexpr int span_groups_bytes(WeightFormat format) {
  return kSpanColumns / group_columns(format) * group_scale_bytes(format);
}
constexpr int span_scales_bytes(WeightFormat format) {
  return span_groups_bytes(format) + kSpanColumns * upper_code_bits(format) / 8;
}

struct CodedLayout {
  int spans = 0;
  int row_bytes = 0;
  int row_scales_bytes = 0;
  int64_t scales = 0;
  int64_t column_order = 0;
  int64_t total_bytes = 0;

  explicit CodedLayout(const Matrix& matrix);
};

// Attention works on tiles of (row, query head) pairs that share one KV head.
inline constexpr int kDecodeTileHeads = 8;
constexpr int prefill_tile_pairs(int head_size) {
  return head_size > 128 ? 64 : 128;
}

// Hopper has a prefill kernel of its own for some shapes.
inline constexpr int kHopperTilePairs = 128;
constexpr int hopper_round_pages(int head_size) {
  return head_size > 128 ? 4 : 8;
}
// 0 for the other shapes.
int hopper_tile_rows(const AttentionShape& shape);
// The tiles that run at once. No more than these come of splitting contexts.
int hopper_wave_tiles(const GpuCard& card, const AttentionShape& shape);

inline constexpr int kDeltaChunkRows = 32;
inline constexpr int kDeltaHeadSize = 128;

inline constexpr int kLargestGraphRows = 512;

// Row counts are grouped into buckets, each with one graph and one choice of GEMM kernel.
int row_bucket(int rows);

inline constexpr int kLargestPatchHeadSize = 128;

// Offsets in bytes.
struct LinearWorkspace {
  int64_t prepared = 0;      // the input, normed and in the weights' order of columns
  int64_t input_scales = 0;  // one a row, if that is rounded to FP8
  int64_t gate_up = 0;
  int64_t expanded = 0;
  int64_t gemm = 0;  // cuBLASLt's, or our kernels' partial sums
  int slice_rows = 0;
  bool prepares_input = false;
  int64_t total_bytes = 0;

  explicit LinearWorkspace(const LinearOp& op);
};

constexpr int decode_blocks_per_multiprocessor(int head_size) {
  return head_size > 128 ? 2 : 3;
}

// The thread blocks that one chunk of a decoded row's context takes.
int decode_columns(const AttentionShape& shape);

// Decoding splits contexts into chunks, so as to fill the GPU and to end on short ones.
struct DecodeLimits {
  static constexpr int kTailChunks = 4;

  int wave_chunks = 0;    // that run at once
  int tail_segments = 0;  // the last ones to run, which may get kTailChunks each
  int chunks = 0;
  int partial_chunks = 0;  // those of contexts that are split

  DecodeLimits(const GpuCard& card, const AttentionShape& shape, int segments);
};

struct AttentionWorkspace {
  int64_t partial_means = 0;
  int64_t partial_log_sums = 0;
  int64_t total_bytes = 0;

  AttentionWorkspace(const GpuCard& card, const AttentionOp& op);
};

struct DeltaWorkspace {
  int64_t convolved = 0;
  int64_t rates = 0;
  int64_t chunk_decays = 0;
  int64_t chunk_matrices = 0;
  int64_t total_bytes = 0;

  explicit DeltaWorkspace(const DeltaOp& op);
};

struct StreamStorage {
  int64_t slots = 0;
  int64_t results = 0;
  int64_t inputs = 0;
  int64_t results_bytes = 0;
  int64_t inputs_bytes = 0;
  int64_t total_bytes = 0;

  StreamStorage(const GpuCard& card, const StreamSpec& spec);
};

}  // namespace plimsoll
