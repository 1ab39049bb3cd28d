#pragma once

// How the CUDA device lays out its workspaces and batches. It is host code that needs no CUDA, so
// that the planner and the plug-in use the very same figures.

#include <cstdint>

#include "device/gpu.h"

namespace plimsoll {

// Up to this many rows, a product is one fused kernel of ours; beyond, it is cuBLASLt's.
inline constexpr int kSkinnyRows = 16;
inline constexpr int64_t kGemmWorkspaceBytes = 32 * kMiB;

// Attention works on tiles of (row, query head) pairs that share one KV head.
inline constexpr int kDecodeTilePairs = 16;
inline constexpr int kPrefillTilePairs = 128;

inline constexpr int kLargestGraphRows = 512;

// Row counts are grouped into buckets, each with one graph and one choice of GEMM kernel.
int row_bucket(int rows);

// Offsets in bytes.
struct LinearWorkspace {
  int64_t normed = 0;
  int64_t gate_up = 0;
  int64_t gemm = 0;
  int64_t total_bytes = 0;

  explicit LinearWorkspace(const LinearOp& op);
};

// Decoding splits contexts into chunks so as to fill the GPU; this many in all, at most.
int decode_chunk_limit(const GpuCard& card, const AttentionShape& shape, int segments);

struct AttentionWorkspace {
  int64_t partial_outputs = 0;
  int64_t partial_log_sums = 0;
  int64_t total_bytes = 0;

  AttentionWorkspace(const GpuCard& card, const AttentionOp& op);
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
