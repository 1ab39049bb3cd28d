// A LinearOp of a few rows and bf16 weights, in one kernel. It is bound by reading the weights, so
// the norm, the bias and the epilogue ride along for nothing.

#include "device/cuda/product_tools.cuh"

namespace plimsoll::gpu {
namespace {

constexpr int kStepsInFlight = 4;
constexpr int kRoundColumns = kProductWarps * kStepsInFlight * kStepColumns;

template <int kTiles, bool kHasNorm>
__global__ __launch_bounds__(kProductThreads, skinny_blocks(kTiles)) void skinny_linear_kernel(
    const __grid_constant__ LinearOp op) {
  const Bands bands(op);
  const Lane lane;
  const int columns = op.weight.columns;
  const int warp_column = lane.warp * kStepsInFlight * kStepColumns;
  const int first_column = warp_column + lane.column * kVectorValues;
  const Bf16* const weights = reinterpret_cast<const Bf16*>(op.weight.data) + first_column;
  const Bf16* low_row = weights + int64_t{bands.weight_row(blockIdx.x, lane.row)} * columns;
  const Bf16* high_row =
      weights + int64_t{bands.weight_row(blockIdx.x, lane.row + kTileRows)} * columns;
  SkinnySums<kTiles, kHasNorm> sums(op, first_column);

  uint4 low[kStepsInFlight];
  uint4 high[kStepsInFlight];
  const auto fetch = [&](int step, int column) {
    low[step] = column < sums.columns_left() ? stream_weights(low_row + column) : uint4{};
    high[step] = column < sums.columns_left() ? stream_weights(high_row + column) : uint4{};
  };
  // Weights depend on no earlier kernel, so the first are on their way while that one finishes.
#pragma unroll
  for (int step = 0; step < kStepsInFlight; ++step) fetch(step, step * kStepColumns);
  wait_for_earlier_kernels();

#pragma unroll 1
  for (int start = warp_column; start < columns; start += kRoundColumns) {
#pragma unroll
    for (int step = 0; step < kStepsInFlight; ++step) {
      const int column = step * kStepColumns;
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        multiply_add(sums.products[tile], low[step], high[step], sums.take_input(tile, column));
      }
      fetch(step, column + kRoundColumns);
    }
    low_row += kRoundColumns;
    high_row += kRoundColumns;
    sums.advance(kRoundColumns);
  }
  sums.store(bands);
}

template <int kTiles>
auto kernel_for(const LinearOp& op) {
  return op.norm.weight != nullptr ? skinny_linear_kernel<kTiles, true>
                                   : skinny_linear_kernel<kTiles, false>;
}

}  // namespace

void launch_skinny_linear(const Queue& queue, const LinearOp& op) {
  launch(queue, op.rows <= kTileRows ? kernel_for<1>(op) : kernel_for<2>(op), Bands(op).count(),
         kProductThreads, 0, op);
}

}  // namespace plimsoll::gpu
