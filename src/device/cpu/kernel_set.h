#pragma once

// The kernels that are compiled once for each instruction set, in kernels_*.cc.
//
// Those files include this header before they widen the target, and it includes all that kernel
// bodies use. So every inline function that the linker may share is compiled for the baseline; the
// bodies are templates over a type that is private to their file, and are never shared.
//
// A row's result never depends on its batch: each output is one chain of sums, in an order fixed by
// the column or by the token's place in its sequence. Tiles and tasks only group such chains.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "base/arithmetic.h"
#include "device/cpu/delta_task.h"
#include "device/cpu/panels.h"
#include "device/operations.h"
#include "device/tower_operations.h"

namespace plimsoll::cpu {

inline constexpr int kTileRows = 6;
// Operands are the activations of a product, in the type that the set multiplies. Their rows are
// always this many elements apart; longer rows are cut into slices: [slice][row][kSliceColumns].
inline constexpr int kSliceColumns = 256;
inline constexpr int kLargestHeadSize = kSliceColumns;
inline constexpr int kMostLanes = 16;

// Room for a strip of gates, and for the two strips that their partners may straddle.
inline constexpr int kSumsPerRow = 3 * kWidestStrip;

struct LinearTask {
  const LinearOp& op;
  const std::byte* operands;
  float* sums;  // [row_count, kSumsPerRow]
  int first_row;
  int row_count;
  int first_output;  // a multiple of KernelSet::strip_outputs
  int end_output;
};

// One row's rotary angles.
struct Turns {
  int pair_count;
  float cosines[kLargestHeadSize / 2];
  float sines[kLargestHeadSize / 2];
};

// A query is one head of one row. Those of a KV head are numbered row by row within a segment.
inline constexpr int kMostTaskQueries = 8 * kTileRows;

// The running softmax of a task's queries.
struct alignas(kLineBytes) AttentionScratch {
  std::byte queries[kMostTaskQueries * kSliceColumns * sizeof(float)];  // operands
  float outputs[kMostTaskQueries * kLargestHeadSize];                   // [query, head_size]
  float weight_sums[kMostTaskQueries][kMostLanes];
  float largest_scores[kMostTaskQueries];
  int32_t first_tokens[kMostTaskQueries];  // each query sees [first, end)
  int32_t end_tokens[kMostTaskQueries];
};

struct AttentionTask {
  const AttentionOp& op;
  AttentionScratch& scratch;
  Bf16* widened;  // room for a span of an 8-bit cache
  Segment segment;
  SegmentPages pages;
  int kv_head;
  int first_query;
  int query_count;
  float score_scale;
  const RowSpan* seen_tokens = nullptr;  // for each row, instead of those before it
};

struct KernelSet {
  int operand_bytes;
  int strip_outputs;

  // Normalises one row of the input into operands.
  void (*prepare_row)(const LinearOp& op, int row, std::byte* operands);
  void (*multiply)(const LinearTask& task);
  void (*normalise_and_turn)(Bf16* head, int head_size, const RmsNorm& norm, const Turns& turns);
  void (*attend)(const AttentionTask& task);
  void (*recur)(const DeltaTask& task);

  void (*normalise_row)(const NormOp& op, int row);
  void (*apply_tanh_gelu)(Bf16* values, int count);

  // NaN if any value is.
  float (*largest)(const float* values, int count);
  // The sum of exp(value - largest).
  double (*sum_of_exps)(const float* values, int count, float largest);

  // For timing. The first reads four streams of whole lines; the second gives its count of flops.
  void (*read_lines)(const std::byte* bytes, int64_t line_count);
  double (*multiply_in_registers)(int rounds);
};

extern const KernelSet kPortableKernels;
#ifdef __x86_64__
extern const KernelSet kAvx2Kernels;
extern const KernelSet kAvx512Kernels;
extern const KernelSet kAvx512Bf16Kernels;
#endif

}  // namespace plimsoll::cpu
