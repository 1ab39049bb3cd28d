// Large products of bf16 on any GPU, without cuBLASLt. A block multiplies 128 tokens by 128 weight
// rows, over its share of the columns.

#include "device/cuda/split_product.cuh"

namespace plimsoll::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kTileTokens = 128;
constexpr int kStages = 4;
constexpr int kOutputs = 128;

// Blocks that run at the same time cover a square of the output, whose inputs fit the L2 cache.
struct Share {
  __device__ explicit Share(const Product& product)
      : split(blockIdx.z % product.splits),
        first_token((blockIdx.z / product.splits * gridDim.x + blockIdx.x) * kTileTokens),
        first_output(blockIdx.y * kOutputs) {
    const int all_steps = ceil_div(product.op.weight.columns, int{kStepColumns});
    const int first_step = all_steps * split / product.splits;
    first_column = first_step * kStepColumns;
    steps = all_steps * (split + 1) / product.splits - first_step;
  }

  int split;
  int first_token;
  int first_output;
  int first_column;
  int steps;
};

// A block's sums go through shared memory, so that each row is written in one sweep.
struct alignas(16) SumsTile {
  __device__ void put(int first_token, int first_output, const float (&sums)[4]) {
    const Lane lane;
    float* const low = &values[first_token + lane.row][first_output + 2 * lane.column];
    *reinterpret_cast<float2*>(low) = {sums[0], sums[1]};
    *reinterpret_cast<float2*>(low + kTileRows * kStride) = {sums[2], sums[3]};
  }

  __device__ void store(const Product& product, const Share& share) const {
    constexpr int kSweepTokens = kThreads / (kOutputs / kQuad);
    constexpr int kSweepsInFlight = 8;
    const int column = threadIdx.x % (kOutputs / kQuad) * kQuad;
    const int output = share.first_output + column;
#pragma unroll 1
    for (int first = threadIdx.x / (kOutputs / kQuad); first < kTileTokens;
         first += kSweepsInFlight * kSweepTokens) {
      float4 added[kSweepsInFlight] = {};
#pragma unroll
      for (int sweep = 0; sweep < kSweepsInFlight; ++sweep) {
        const int token = share.first_token + first + sweep * kSweepTokens;
        if (product.splits == 1) added[sweep] = Quad(product, token, output).read();
      }
#pragma unroll
      for (int sweep = 0; sweep < kSweepsInFlight; ++sweep) {
        const int row = first + sweep * kSweepTokens;
        const Quad quad(product, share.first_token + row, output);
        const float4 sums = reinterpret_cast<const float4&>(values[row][column]);
        if (product.splits == 1) {
          quad.write(sums + added[sweep]);
        } else if (quad.exists()) {
          *reinterpret_cast<float4*>(
              product.partial_at(share.split, share.first_token + row, output)) = sums;
        }
      }
    }
  }

  static constexpr int kStride = kOutputs + kTileRows;
  float values[kTileTokens][kStride];
};

struct alignas(16) PortableStage {
  __device__ void start_loading(const LinearOp& op, const Share& share, int step) {
    const int offset = threadIdx.x % kLanesPerRow * kVectorValues;
    const int column = share.first_column + step * kStepColumns + offset;
    const auto copy = [&](Bf16* to, const void* matrix, int row, int row_count) {
      const bool exists = row < row_count && column < op.weight.columns;
      start_copy(to + offset,
                 static_cast<const Bf16*>(matrix) +
                     (exists ? int64_t{row} * op.weight.columns + column : 0),
                 exists);
    };
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = (half * kThreads + threadIdx.x) / kLanesPerRow;
      copy(tokens[row], op.input, share.first_token + row, op.rows);
      copy(weights[row], op.weight.data, share.first_output + row, op.weight.rows);
    }
  }

  Bf16 tokens[kTileTokens][kStepColumns];
  Bf16 weights[kOutputs][kStepColumns];
};

union PortableShared {
  PortableStage stages[kStages];
  SumsTile sums;
};

// A warp has 64 tokens and 32 outputs.
__global__ __launch_bounds__(kThreads,
                             2) void portable_kernel(const __grid_constant__ Product product) {
  extern __shared__ PortableShared portable_shared[];
  constexpr int kTiles = 4;
  const Lane lane;
  const Share share(product);
  const int warp_token = lane.warp / 4 * kTiles * 2 * kTileRows;
  const int warp_output = lane.warp % 4 * kTiles * kTileRows;
  const auto start_loading = [&](int step) {
    if (step < share.steps)
      portable_shared->stages[step % kStages].start_loading(product.op, share, step);
    end_copy_group();
  };
  wait_for_earlier_kernels();
  if (share.first_token >= product.op.rows) return;
#pragma unroll 1
  for (int step = 0; step < kStages - 1; ++step) start_loading(step);

  float sums[kTiles][kTiles][4] = {};
#pragma unroll 1
  for (int step = 0; step < share.steps; ++step) {
    wait_for_copies_before<kStages - 2>();
    __syncthreads();
    start_loading(step + kStages - 1);
    const PortableStage& stage = portable_shared->stages[step % kStages];
    const int offset = lane.column * kVectorValues;
    uint4 weights[kTiles];
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      weights[tile] = load_words(&stage.weights[warp_output + tile * kTileRows + lane.row][offset]);
    }
#pragma unroll
    for (int band = 0; band < kTiles; ++band) {
      const int row = warp_token + band * 2 * kTileRows + lane.row;
      const uint4 low = load_words(&stage.tokens[row][offset]);
      const uint4 high = load_words(&stage.tokens[row + kTileRows][offset]);
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile)
        multiply_add(sums[band][tile], low, high, weights[tile]);
    }
  }
  __syncthreads();
#pragma unroll
  for (int index = 0; index < kTiles * kTiles; ++index) {
    portable_shared->sums.put(warp_token + index / kTiles * 2 * kTileRows,
                              warp_output + index % kTiles * kTileRows,
                              sums[index / kTiles][index % kTiles]);
  }
  __syncthreads();
  portable_shared->sums.store(product, share);
}

}  // namespace

void prepare_dense_product() {
  allow_shared_bytes(portable_kernel, sizeof(PortableShared));
}

void launch_dense_product(const Queue& queue, const LinearOp& op, int output_stride,
                          int multiprocessors, std::span<std::byte> workspace) {
  constexpr int kSquareTokenBlocks = 16;
  const int token_blocks = ceil_div(op.rows, kTileTokens);
  const int output_blocks = ceil_div(op.weight.rows, kOutputs);
  const Product product = split_product(op, output_stride, token_blocks * output_blocks,
                                        2 * multiprocessors, workspace);
  const int squares = ceil_div(token_blocks, kSquareTokenBlocks);
  const dim3 grid(ceil_div(token_blocks, squares), output_blocks, squares * product.splits);
  launch(queue, portable_kernel, grid, kThreads, sizeof(PortableShared), product);
  launch_join_splits(queue, product);
}

}  // namespace plimsoll::gpu
