// A LinearOp of a few rows in one kernel. It is bound by reading the weights, so the norm, the bias
// and the epilogue ride along for nothing.
//
// A block owns 16 weight rows, and its warps share out the columns. The weights are the tensor
// core's 16 x 16 operand and the tokens its 16 x 8 one. A sum does not care about the order of its
// terms, so each thread feeds it 8 neighbouring columns of both, straight from row-major memory.

#include "base/arithmetic.h"
#include "device/cuda/kernel_tools.cuh"
#include "device/gpu_layout.h"

namespace plimsoll::gpu {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpThreads;
constexpr int kBlockRows = 16;
constexpr int kHalfRows = kBlockRows / 2;
constexpr int kTileTokens = 8;
constexpr int kLanesPerRow = 4;
constexpr int kStepColumns = kLanesPerRow * kVectorValues;
constexpr int kStepsInFlight = 4;
constexpr int kRoundColumns = kWarps * kStepsInFlight * kStepColumns;
static_assert(kSkinnyRows == 2 * kTileTokens);

// Each weight is read once, so it is kept out of the L1 cache, which holds the tokens.
__device__ uint4 stream_weights(const Bf16* row, int column, int columns) {
  uint4 words{};
  if (column < columns) {
    asm volatile("ld.global.nc.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "l"(row + column));
  }
  return words;
}

__device__ void multiply_add(float (&sums)[4], uint32_t low_0, uint32_t high_0, uint32_t low_1,
                             uint32_t high_1, uint32_t tokens_0, uint32_t tokens_1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(low_0), "r"(high_0), "r"(low_1), "r"(high_1), "r"(tokens_0), "r"(tokens_1));
}

// Applies the norm's weights to two values. Its scale is one number a token, so it can wait until
// the sums are done.
__device__ uint32_t weigh(uint32_t values, uint32_t weights, float& squares) {
  const float first = __uint_as_float(values << 16);
  const float second = __uint_as_float(values & 0xffff0000U);
  squares = fmaf(first, first, fmaf(second, second, squares));
  const __nv_bfloat162 product = __hmul2(reinterpret_cast<const __nv_bfloat162&>(values),
                                         reinterpret_cast<const __nv_bfloat162&>(weights));
  return reinterpret_cast<const uint32_t&>(product);
}

// Which weight row each of a block's 16 is. With SwiGLU, 8 gate rows and their 8 up rows.
struct RowMap {
  __host__ __device__ explicit RowMap(const LinearOp& op)
      : is_gated(op.epilogue == Epilogue::kSwiGlu),
        outputs(is_gated ? op.weight.rows / 2 : op.weight.rows),
        block_outputs(is_gated ? kHalfRows : kBlockRows) {}

  __device__ int output(int block_row) const {
    return static_cast<int>(blockIdx.x) * block_outputs + block_row % block_outputs;
  }
  // Past the end, the last row is read again and its result dropped.
  __device__ int weight_row(int block_row) const {
    return min(output(block_row), outputs - 1) + (is_gated && block_row >= kHalfRows ? outputs : 0);
  }

  bool is_gated;
  int outputs;
  int block_outputs;
};

template <int kTokens>
struct PartialSums {
  float products[kWarps][kTokens][kBlockRows];
  float squares[kWarps][kTokens];
};

template <int kTokens>
__device__ void finish(const LinearOp& op, const RowMap& map, const PartialSums<kTokens>& partial) {
  const int token = threadIdx.x / kBlockRows;
  const int block_row = threadIdx.x % kBlockRows;
  if (token >= op.rows || block_row >= map.block_outputs || map.output(block_row) >= map.outputs)
    return;

  float scale = 1;
  if (op.norm.weight != nullptr) {
    float squares = 0;
    for (int warp = 0; warp < kWarps; ++warp) squares += partial.squares[warp][token];
    scale = rsqrtf(squares / static_cast<float>(op.weight.columns) + op.norm.epsilon);
  }
  const auto value_of = [&](int row) {
    float sum = 0;
    for (int warp = 0; warp < kWarps; ++warp) sum += partial.products[warp][token][row];
    return sum * scale + (op.bias != nullptr ? widen(op.bias[map.weight_row(row)]) : 0);
  };

  float value = value_of(block_row);
  const int64_t index = int64_t{token} * map.outputs + map.output(block_row);
  if (op.epilogue == Epilogue::kStoreFloat) {
    static_cast<float*>(op.output)[index] = value;
    return;
  }
  Bf16& output = static_cast<Bf16*>(op.output)[index];
  if (op.epilogue == Epilogue::kAdd) value += widen(output);
  if (map.is_gated) value = silu(value) * value_of(block_row + kHalfRows);
  output = narrow(value);
}

// Three blocks fit on a multiprocessor only where that spills no register: a stack costs memory.
template <int kTiles, bool kHasNorm>
__global__ __launch_bounds__(kThreads,
                             kTiles == 1 ? 3 : 2) void skinny_linear_kernel(const LinearOp op) {
  __shared__ PartialSums<kTiles * kTileTokens> partial;
  const RowMap map(op);
  const int columns = op.weight.columns;
  const int warp = threadIdx.x / kWarpThreads;
  const int lane_row = threadIdx.x % kWarpThreads / kLanesPerRow;
  const int lane_column = threadIdx.x % kLanesPerRow;
  const int warp_column = warp * kStepsInFlight * kStepColumns;
  const auto* const weights = reinterpret_cast<const Bf16*>(op.weight.data);
  const int first_column = warp_column + lane_column * kVectorValues;
  const Bf16* low_row = weights + int64_t{map.weight_row(lane_row)} * columns + first_column;
  const Bf16* high_row =
      weights + int64_t{map.weight_row(lane_row + kHalfRows)} * columns + first_column;
  const Bf16* inputs = op.input + lane_row * columns + first_column;
  const Bf16* norms = kHasNorm ? op.norm.weight + first_column : nullptr;
  int columns_left = columns - first_column;

  // Weights depend on no earlier kernel, so the first are on their way while that one finishes.
  uint4 low[kStepsInFlight];
  uint4 high[kStepsInFlight];
#pragma unroll
  for (int step = 0; step < kStepsInFlight; ++step) {
    low[step] = stream_weights(low_row, step * kStepColumns, columns_left);
    high[step] = stream_weights(high_row, step * kStepColumns, columns_left);
  }
  wait_for_earlier_kernels();

  float sums[kTiles][4] = {};
  float squares[kTiles] = {};
#pragma unroll 1
  for (int start = warp_column; start < columns; start += kRoundColumns) {
#pragma unroll
    for (int step = 0; step < kStepsInFlight; ++step) {
      const int column = step * kStepColumns;
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const int token = tile * kTileTokens + lane_row;
        uint4 input{};
        if (token < op.rows && column < columns_left) {
          input = *reinterpret_cast<const uint4*>(inputs + tile * kTileTokens * columns + column);
          if constexpr (kHasNorm) {
            const uint4 norm = *reinterpret_cast<const uint4*>(norms + column);
            input = {weigh(input.x, norm.x, squares[tile]), weigh(input.y, norm.y, squares[tile]),
                     weigh(input.z, norm.z, squares[tile]), weigh(input.w, norm.w, squares[tile])};
          }
        }
        multiply_add(sums[tile], low[step].x, high[step].x, low[step].y, high[step].y, input.x,
                     input.y);
        multiply_add(sums[tile], low[step].z, high[step].z, low[step].w, high[step].w, input.z,
                     input.w);
      }
      low[step] = stream_weights(low_row, column + kRoundColumns, columns_left);
      high[step] = stream_weights(high_row, column + kRoundColumns, columns_left);
    }
    low_row += kRoundColumns;
    high_row += kRoundColumns;
    inputs += kRoundColumns;
    if constexpr (kHasNorm) norms += kRoundColumns;
    columns_left -= kRoundColumns;
  }

#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
    for (int at = 0; at < 4; ++at) {
      const int token = tile * kTileTokens + 2 * lane_column + at % 2;
      partial.products[warp][token][lane_row + at / 2 * kHalfRows] = sums[tile][at];
    }
    squares[tile] += __shfl_xor_sync(kAllLanes, squares[tile], 1);
    squares[tile] += __shfl_xor_sync(kAllLanes, squares[tile], 2);
    if (lane_column == 0) partial.squares[warp][tile * kTileTokens + lane_row] = squares[tile];
  }
  __syncthreads();
  finish(op, map, partial);
}

template <int kTiles>
auto kernel_for(const LinearOp& op) {
  return op.norm.weight != nullptr ? skinny_linear_kernel<kTiles, true>
                                   : skinny_linear_kernel<kTiles, false>;
}

}  // namespace

void launch_skinny_linear(const Queue& queue, const LinearOp& op) {
  const RowMap map(op);
  launch(queue, op.rows <= kTileTokens ? kernel_for<1>(op) : kernel_for<2>(op),
         ceil_div(map.outputs, map.block_outputs), kThreads, 0, op);
}

}  // namespace plimsoll::gpu
