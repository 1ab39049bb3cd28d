// Products with coded weights, which are decoded in registers: one kernel for a few rows, and one
// for up to kLargestTiledRows.

#include "base/arithmetic.h"
#include "device/cuda/half_span.cuh"
#include "device/cuda/product_tools.cuh"
#include "device/cuda/split_product.cuh"

namespace plimsoll::gpu {
namespace {

// A lane's two rows of a band.
struct BandRows {
  __device__ BandRows(const LinearOp& op, const CodedLayout& layout, int band, Lane lane)
      : low(op.weight, layout, Bands(op).weight_row(band, lane.row), lane.column),
        high(op.weight, layout, Bands(op).weight_row(band, lane.row + kTileRows), lane.column) {}

  CodedRow low;
  CodedRow high;
};

template <WeightFormat kFormat>
struct BandSpan {
  __device__ void load(const BandRows& rows, int span) {
    low.load(rows.low, span);
    high.load(rows.high, span);
  }

  // `inputs` has the lane's eight columns of its token in each tile.
  template <int kTiles>
  __device__ void multiply_into(float (&sums)[kTiles][4], int quarter,
                                const uint4 (&inputs)[kTiles]) const {
    if constexpr (has_half_scales(kFormat)) {
      const uint4 low_weights = low.rounded(quarter);
      const uint4 high_weights = high.rounded(quarter);
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile)
        multiply_add(sums[tile], low_weights, high_weights, inputs[tile]);
    } else {
      const uint4 low_codes = low.centred(quarter);
      const uint4 high_codes = high.centred(quarter);
      const float scales[] = {low.scale(quarter), high.scale(quarter)};
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        float unscaled[4] = {};
        multiply_add(unscaled, low_codes, high_codes, inputs[tile]);
#pragma unroll
        for (int at = 0; at < 4; ++at)
          sums[tile][at] = fmaf(unscaled[at], scales[at / 2], sums[tile][at]);
      }
    }
  }

  SpanOf<kFormat> low;
  SpanOf<kFormat> high;
};

// A word of scales for each quarter takes the registers that a third block would need.
constexpr int coded_skinny_blocks(WeightFormat format, int tiles) {
  return format == WeightFormat::kInt4Group32 || has_half_scales(format) ? 2 : skinny_blocks(tiles);
}

template <WeightFormat kFormat, int kTiles, bool kHasNorm>
__global__ __launch_bounds__(
    kProductThreads,
    coded_skinny_blocks(kFormat,
                        kTiles)) void coded_skinny_kernel(const __grid_constant__ LinearOp op,
                                                          const CodedLayout layout) {
  constexpr int kSpansInFlight = 8 / lower_code_bits(kFormat);
  const Lane lane;
  const BandRows rows(op, layout, blockIdx.x, lane);
  BandSpan<kFormat> weights[kSpansInFlight];
#pragma unroll
  for (int step = 0; step < kSpansInFlight; ++step) {
    const int span = lane.warp + step * kProductWarps;
    if (span < layout.spans) weights[step].load(rows, span);
  }
  wait_for_earlier_kernels();

  constexpr int kRoundSpans = kSpansInFlight * kProductWarps;
  SkinnySums<kTiles, kHasNorm> sums(op, lane.warp * kSpanColumns + lane.column * kVectorValues);
#pragma unroll 1
  for (int first_span = lane.warp; first_span < layout.spans; first_span += kRoundSpans) {
#pragma unroll
    for (int step = 0; step < kSpansInFlight; ++step) {
      const int span = first_span + step * kProductWarps;
      if (span >= layout.spans) break;
#pragma unroll
      for (int quarter = 0; quarter < kQuarters; ++quarter) {
        uint4 inputs[kTiles];
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile)
          inputs[tile] = sums.take_input(tile, quarter * kStepColumns);
        weights[step].multiply_into(sums.products, quarter, inputs);
      }
      sums.advance(kProductWarps * kSpanColumns);
      if (span + kRoundSpans < layout.spans) weights[step].load(rows, span + kRoundSpans);
    }
  }
  sums.store(Bands(op));
}

// A span of a block's tokens. The padding keeps two tokens' loads on different banks.
template <int kTiles>
struct alignas(16) StagedInput {
  __device__ void start_loading(const LinearOp& op, int first_token, int span) {
    constexpr int kRowVectors = kSpanColumns / kVectorValues;
    const int span_column = threadIdx.x % kRowVectors * kVectorValues;
    const int column = span * kSpanColumns + span_column;
#pragma unroll 1
    for (int row = threadIdx.x / kRowVectors; row < kTiles * kTileRows;
         row += kProductThreads / kRowVectors) {
      const bool exists = first_token + row < op.rows && column < op.weight.columns;
      start_copy(&values[row][span_column],
                 op.input + (exists ? (first_token + row) * op.weight.columns + column : 0),
                 exists);
    }
  }

  Bf16 values[kTiles * kTileRows][kSpanColumns + kStepColumns];
};

template <int kTiles>
__device__ void store_band(const Product& product, int band, int first_token,
                           const float (&sums)[kTiles][4]) {
  const LinearOp& op = product.op;
  const Bands bands(op);
  const Lane lane;
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
    for (int at = 0; at < 4; ++at) {
      const int token = first_token + tile * kTileRows + 2 * lane.column + at % 2;
      const int row = lane.row + at / 2 * kTileRows;
      const int output = bands.output(band, row);
      if (token >= op.rows || output >= bands.outputs) continue;
      if (gridDim.z > 1) {
        *product.partial_at(blockIdx.z, token, output, row >= bands.band_outputs) = sums[tile][at];
      } else if (row < bands.band_outputs) {
        store_output(op, bands, token, output, sums[tile][at], sums[tile][at | 2]);
      }
    }
  }
}

// With one band a warp, reading the tokens from shared memory would take longer than multiplying.
constexpr int kTiledBlockBands = 2 * kProductWarps;

// The bulkiest format leaves too few registers for more.
constexpr int most_tiles(WeightFormat format) {
  return format == WeightFormat::kInt8Group32 ? 4 : 8;
}

// A block has kTiles tiles of tokens (x), its bands (y), and a run of spans (z). Blocks that share
// weights are neighbours, so that all but one find them in the L2 cache.
template <WeightFormat kFormat, int kTiles>
__global__ __launch_bounds__(kProductThreads,
                             1) void coded_tiled_kernel(const __grid_constant__ Product product,
                                                        const CodedLayout layout) {
  __shared__ StagedInput<kTiles> staged[2];
  const LinearOp& op = product.op;
  const Lane lane;
  const int first_band = blockIdx.y * kTiledBlockBands + 2 * lane.warp;
  const int first_token = blockIdx.x * kTiles * kTileRows;
  const int first_span = layout.spans * blockIdx.z / gridDim.z;
  const int end_span = layout.spans * (blockIdx.z + 1) / gridDim.z;
  const BandRows rows[] = {{op, layout, first_band, lane}, {op, layout, first_band + 1, lane}};
  BandSpan<kFormat> next[2];
  next[0].load(rows[0], first_span);
  next[1].load(rows[1], first_span);
  wait_for_earlier_kernels();
  staged[first_span % 2].start_loading(op, first_token, first_span);

  float sums[2][kTiles][4] = {};
#pragma unroll 1
  for (int span = first_span; span < end_span; ++span) {
    wait_for_copies();
    __syncthreads();
    BandSpan<kFormat> weights[] = {next[0], next[1]};
    if (span + 1 < end_span) {
      staged[(span + 1) % 2].start_loading(op, first_token, span + 1);
      next[0].load(rows[0], span + 1);
      next[1].load(rows[1], span + 1);
    }
// Unrolled, the compiler starts every product at once, and spills their sums.
#pragma unroll 1
    for (int quarter = 0; quarter < kQuarters; ++quarter) {
      const int column = quarter * kStepColumns + lane.column * kVectorValues;
      uint4 inputs[kTiles];
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        inputs[tile] = load_words(&staged[span % 2].values[tile * kTileRows + lane.row][column]);
      }
#pragma unroll
      for (int band = 0; band < 2; ++band) {
        weights[band].multiply_into(sums[band], 0, inputs);
        weights[band].low.drop_quarter();
        weights[band].high.drop_quarter();
      }
    }
  }
  store_band(product, first_band, first_token, sums[0]);
  store_band(product, first_band + 1, first_token, sums[1]);
}

template <WeightFormat kFormat, int kTiles>
auto skinny_kernel_for(const LinearOp& op) {
  return op.norm.weight != nullptr ? coded_skinny_kernel<kFormat, kTiles, true>
                                   : coded_skinny_kernel<kFormat, kTiles, false>;
}

}  // namespace

void launch_coded_skinny_linear(const Queue& queue, const LinearOp& op) {
  with_coded_format(op.weight.format, [&](auto format) {
    constexpr WeightFormat kFormat = decltype(format)::value;
    launch(queue,
           op.rows <= kTileRows ? skinny_kernel_for<kFormat, 1>(op)
                                : skinny_kernel_for<kFormat, 2>(op),
           Bands(op).count(), kProductThreads, 0, op, CodedLayout(op.weight));
  });
}

void launch_coded_tiled_linear(const Queue& queue, const LinearOp& op, int multiprocessors,
                               std::span<std::byte> workspace) {
  const CodedLayout layout(op.weight);
  const Bands bands(op);
  const int tiles = op.rows <= 4 * kTileRows ? 4 : most_tiles(op.weight.format);
  const int token_blocks = ceil_div(op.rows, tiles * kTileRows);
  const int row_blocks = ceil_div(bands.count(), kTiledBlockBands);
  const Product product =
      split_product(op, bands.outputs, token_blocks * row_blocks, multiprocessors, workspace);
  with_coded_format(op.weight.format, [&](auto format) {
    constexpr WeightFormat kFormat = decltype(format)::value;
    launch(queue,
           tiles == 4 ? coded_tiled_kernel<kFormat, 4>
                      : coded_tiled_kernel<kFormat, most_tiles(kFormat)>,
           dim3(token_blocks, row_blocks, product.splits), kProductThreads, 0, product, layout);
  });
  launch_join_splits(queue, product);
}

}  // namespace plimsoll::gpu
