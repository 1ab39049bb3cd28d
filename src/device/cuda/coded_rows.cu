// Coded rows as bf16: a slice of a matrix for a Gemm, or the rows of a batch's tokens.

#include "base/arithmetic.h"
#include "device/cuda/half_span.cuh"

namespace plimsoll::gpu {
namespace {

constexpr int kThreads = 256;

// The rows that are wanted: those of the tokens, or else a run.
struct RowChoice {
  int count = 0;
  int first = 0;  // of the run, or the token of the matrix's first row
  const TokenId* tokens = nullptr;
  const TokenId* slots = nullptr;
};

template <WeightFormat kFormat>
__global__ void decode_rows_kernel(const Matrix matrix, const CodedLayout layout,
                                   const RowChoice choice, Bf16* output) {
  wait_for_earlier_kernels();
  const int lane_column = threadIdx.x % kLanesPerRow;
  const int index = blockIdx.x * (kThreads / kLanesPerRow) + threadIdx.x / kLanesPerRow;
  const int output_row = index / layout.spans;
  const int span = index % layout.spans;
  if (output_row >= choice.count) return;
  const int row = choice.tokens != nullptr
                      ? token_of(choice.tokens[output_row], choice.slots) - choice.first
                      : choice.first + output_row;
  const bool exists = row >= 0 && row < matrix.rows;
  SpanOf<kFormat> weights;
  weights.load(CodedRow(matrix, layout, exists ? row : 0, lane_column), span);
#pragma unroll
  for (int quarter = 0; quarter < kQuarters; ++quarter) {
    const int column = span * kSpanColumns + quarter * kStepColumns + lane_column * kVectorValues;
    if (column >= matrix.columns) return;
    *reinterpret_cast<uint4*>(output + int64_t{output_row} * matrix.columns + column) =
        exists ? weights.rounded(quarter) : uint4{};
  }
}

void decode_rows(const Queue& queue, const Matrix& matrix, const RowChoice& choice, Bf16* output) {
  const CodedLayout layout(matrix);
  with_coded_format(matrix.format, [&](auto format) {
    launch(queue, decode_rows_kernel<decltype(format)::value>,
           ceil_div(choice.count * layout.spans, kThreads / kLanesPerRow), kThreads, 0, matrix,
           layout, choice, output);
  });
}

}  // namespace

void launch_expand(const Queue& queue, const Matrix& matrix, int first_row, int row_count,
                   Bf16* output) {
  decode_rows(queue, matrix, {.count = row_count, .first = first_row}, output);
}

void launch_coded_embed(const Queue& queue, const DeviceBatch& batch, const EmbedOp& op) {
  decode_rows(
      queue, op.table,
      {.count = op.rows, .first = op.first_token, .tokens = batch.tokens, .slots = batch.slots},
      op.output);
}

}  // namespace plimsoll::gpu
