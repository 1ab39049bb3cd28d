// Large products of bf16 without cuBLASLt: one kernel for any GPU, and one for Hopper. A block
// multiplies 128 tokens by some weight rows, over its share of the columns.

#include <algorithm>

#include "base/arithmetic.h"
#include "device/cuda/hopper_instructions.cuh"
#include "device/cuda/kernel_tools.cuh"

namespace plimsoll::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kTileTokens = 128;
constexpr int kStages = 4;
constexpr int kQuad = 4;

struct Product {
  __host__ __device__ int partial_stride() const {
    return (op.weight.rows + kQuad - 1) / kQuad * kQuad;
  }
  __device__ float4& partial_at(int split, int token, int output) const {
    return partial_sums[((int64_t{split} * op.rows + token) * partial_stride() + output) / kQuad];
  }

  LinearOp op;
  int output_stride;
  int splits;
  float4* partial_sums;  // if there are several splits
};

// Blocks that run at the same time cover a square of the output, whose inputs fit the L2 cache.
struct Share {
  __device__ Share(const Product& product, int block_outputs, int step_columns)
      : split(blockIdx.z % product.splits),
        first_token((blockIdx.z / product.splits * gridDim.x + blockIdx.x) * kTileTokens),
        first_output(blockIdx.y * block_outputs) {
    const int all_steps = (product.op.weight.columns + step_columns - 1) / step_columns;
    const int first_step = all_steps * split / product.splits;
    first_column = first_step * step_columns;
    steps = all_steps * (split + 1) / product.splits - first_step;
  }

  int split;
  int first_token;
  int first_output;
  int first_column;
  int steps;
};

// Four neighbouring outputs of one token. Reading and writing are apart so that reads can overlap.
class Quad {
 public:
  __device__ Quad(const Product& product, int token, int output)
      : op_(product.op),
        index_(int64_t{token} * product.output_stride + output),
        output_(output),
        count_(token < op_.rows ? min(op_.weight.rows - output, kQuad) : 0),
        is_whole_(count_ == kQuad && product.output_stride % kQuad == 0) {}

  __device__ bool exists() const { return count_ > 0; }

  // What is added to the products.
  __device__ float4 read() const {
    float values[kQuad] = {};
    const auto add = [&](const Bf16* from) {
      Bf16Vector<kQuad> vector{};
      if (is_whole_) vector = load_vector<kQuad>(from);
#pragma unroll
      for (int at = 0; at < kQuad; ++at) {
        values[at] += widen(!is_whole_ && at < count_ ? from[at] : vector.values[at]);
      }
    };
    if (op_.bias != nullptr) add(op_.bias + output_);
    if (op_.epilogue == Epilogue::kAdd) add(static_cast<const Bf16*>(op_.output) + index_);
    return {values[0], values[1], values[2], values[3]};
  }

  __device__ void write(float4 sums, float4 added) const {
    const float values[] = {sums.x + added.x, sums.y + added.y, sums.z + added.z, sums.w + added.w};
    const bool stores_floats = op_.epilogue == Epilogue::kStoreFloat;
    float* const floats = static_cast<float*>(op_.output) + index_;
    Bf16* const halves = static_cast<Bf16*>(op_.output) + index_;
    if (is_whole_ && stores_floats) {
      *reinterpret_cast<float4*>(floats) = {values[0], values[1], values[2], values[3]};
    } else if (is_whole_) {
      *reinterpret_cast<uint2*>(halves) = {narrow_pair(values[0], values[1]),
                                           narrow_pair(values[2], values[3])};
    } else {
#pragma unroll
      for (int at = 0; at < kQuad; ++at) {
        if (at < count_ && stores_floats) floats[at] = values[at];
        if (at < count_ && !stores_floats) halves[at] = narrow(values[at]);
      }
    }
  }

 private:
  const LinearOp& op_;
  int64_t index_;
  int output_;
  int count_;
  bool is_whole_;
};

// A block's sums go through shared memory, so that each row is written in one sweep.
template <int kOutputs>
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
          quad.write(sums, added[sweep]);
        } else if (quad.exists()) {
          product.partial_at(share.split, share.first_token + row, output) = sums;
        }
      }
    }
  }

  static constexpr int kStride = kOutputs + kTileRows;
  float values[kTileTokens][kStride];
};

__global__ void join_splits_kernel(const __grid_constant__ Product product) {
  wait_for_earlier_kernels();
  const int output = (blockIdx.y * kThreads + threadIdx.x) * kQuad;
  const Quad quad(product, blockIdx.x, output);
  if (!quad.exists()) return;
  float4 sums{};
#pragma unroll 4
  for (int split = 0; split < product.splits; ++split) {
    const float4 part = product.partial_at(split, blockIdx.x, output);
    sums = {sums.x + part.x, sums.y + part.y, sums.z + part.z, sums.w + part.w};
  }
  quad.write(sums, quad.read());
}

constexpr int kPortableOutputs = 128;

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
  Bf16 weights[kPortableOutputs][kStepColumns];
};

union PortableShared {
  PortableStage stages[kStages];
  SumsTile<kPortableOutputs> sums;
};

// A warp has 64 tokens and 32 outputs.
__global__ __launch_bounds__(kThreads,
                             2) void portable_kernel(const __grid_constant__ Product product) {
  extern __shared__ PortableShared portable_shared[];
  constexpr int kTiles = 4;
  const Lane lane;
  const Share share(product, kPortableOutputs, kStepColumns);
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

constexpr int kHopperOutputs = 256;
constexpr int kHopperStepColumns = 64;
constexpr int kSwizzleBytes = 1024;

struct HopperShared {
  struct Stage {
    Bf16 tokens[kTileTokens][kHopperStepColumns];
    Bf16 weights[kHopperOutputs][kHopperStepColumns];
  };
  union {
    Stage stages[kStages];
    SumsTile<kHopperOutputs> sums;
  };
  ArrivalBarrier arrivals[kStages];
};
constexpr int kHopperSharedBytes = sizeof(HopperShared) + kSwizzleBytes;

// Four warps have 64 tokens and all the block's outputs.
__global__ __launch_bounds__(kThreads,
                             1) void hopper_kernel(const __grid_constant__ CUtensorMap tokens,
                                                   const __grid_constant__ CUtensorMap weights,
                                                   const __grid_constant__ Product product) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ uint4 unaligned_shared[];
  auto& shared = *reinterpret_cast<HopperShared*>(
      unaligned_shared + -shared_address(unaligned_shared) % kSwizzleBytes / sizeof(uint4));
  const Lane lane;
  const Share share(product, kHopperOutputs, kHopperStepColumns);
  const auto start_loading = [&](int step) {
    if (threadIdx.x > 0 || step >= share.steps) return;
    ArrivalBarrier& arrival = shared.arrivals[step % kStages];
    HopperShared::Stage& stage = shared.stages[step % kStages];
    const int column = share.first_column + step * kHopperStepColumns;
    arrival.announce(sizeof stage);
    arrival.start_box(stage.tokens, tokens, share.first_token, column);
    arrival.start_box(stage.weights, weights, share.first_output, column);
  };
  if (threadIdx.x < kStages) shared.arrivals[threadIdx.x].initialise();
  wait_for_earlier_kernels();
  if (share.first_token >= product.op.rows) return;
  __syncthreads();
  for (int step = 0; step < kStages; ++step) start_loading(step);

  float sums[kHopperOutputs / kTileRows][4];
#pragma unroll 1
  for (int step = 0; step < share.steps; ++step) {
    const HopperShared::Stage& stage = shared.stages[step % kStages];
    shared.arrivals[step % kStages].wait_for(step / kStages);
    __syncwarp();
    begin_products();
#pragma unroll
    for (int column = 0; column < kHopperStepColumns; column += 16) {
      start_product(sums, &stage.tokens[lane.warp / 4 * 64][column], &stage.weights[0][column],
                    step > 0 || column > 0);
    }
    end_products();
    wait_for_all_but_the_last_products();
    __syncthreads();
    if (step > 0) start_loading(step - 1 + kStages);
  }
  __syncwarp();
  wait_for_products(sums);
  __syncthreads();
#pragma unroll
  for (int tile = 0; tile < kHopperOutputs / kTileRows; ++tile) {
    shared.sums.put(lane.warp * 2 * kTileRows, tile * kTileRows, sums[tile]);
  }
  __syncthreads();
  shared.sums.store(product, share);
#endif
}

CUtensorMap describe_matrix(const void* data, int rows, int columns, int box_rows) {
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(columns), static_cast<cuuint64_t>(rows)};
  const cuuint64_t row_bytes = columns * sizeof(Bf16);
  const cuuint32_t box[] = {kHopperStepColumns, static_cast<cuuint32_t>(box_rows)};
  const cuuint32_t steps[] = {1, 1};
  CUtensorMap map;
  check(cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, const_cast<void*>(data),
                               sizes, &row_bytes, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                               CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describing a matrix");
  return map;
}

}  // namespace

void prepare_dense_product(bool has_warpgroups) {
  has_warpgroups ? allow_shared_bytes(hopper_kernel, kHopperSharedBytes)
                 : allow_shared_bytes(portable_kernel, sizeof(PortableShared));
}

void launch_dense_product(const Queue& queue, const LinearOp& op, int output_stride,
                          int multiprocessors, std::span<std::byte> workspace) {
  constexpr int kSquareTokenBlocks = 16;
  constexpr int kFewestSplitColumns = 256;
  const Matrix& weight = op.weight;
  Product product{op, output_stride, 1, reinterpret_cast<float4*>(workspace.data())};
  const int token_blocks = ceil_div(op.rows, kTileTokens);
  const int output_blocks =
      ceil_div(weight.rows, queue.has_warpgroups ? kHopperOutputs : kPortableOutputs);
  // The columns are split only as far as it takes to fill the GPU.
  const int places = multiprocessors * (queue.has_warpgroups ? 1 : 2);
  const size_t split_bytes = sizeof(float) * op.rows * product.partial_stride();
  product.splits = std::max(
      std::min({places / (token_blocks * output_blocks), weight.columns / kFewestSplitColumns,
                static_cast<int>(workspace.size() / split_bytes)}),
      1);
  const int squares = ceil_div(token_blocks, kSquareTokenBlocks);
  const dim3 grid(ceil_div(token_blocks, squares), output_blocks, squares * product.splits);
  if (queue.has_warpgroups) {
    launch(queue, hopper_kernel, grid, kThreads, kHopperSharedBytes,
           describe_matrix(op.input, op.rows, weight.columns, kTileTokens),
           describe_matrix(weight.data, weight.rows, weight.columns, kHopperOutputs), product);
  } else {
    launch(queue, portable_kernel, grid, kThreads, sizeof(PortableShared), product);
  }
  if (product.splits == 1) return;
  launch(queue, join_splits_kernel, dim3(op.rows, ceil_div(weight.rows, kThreads * kQuad)),
         kThreads, 0, product);
}

}  // namespace plimsoll::gpu
