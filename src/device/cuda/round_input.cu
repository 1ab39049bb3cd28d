// The input of an FP8 x FP8 product: each row is normed, and rounded to E4M3 with a scale of its
// own.

#include <cuda_fp8.h>

#include "device/cuda/coded_span.cuh"
#include "device/quantise_math.h"

namespace plimsoll::gpu {
namespace {

constexpr int kThreads = 256;
// A thread has 16 neighbouring codes of each round: eight columns of two quarters.
constexpr int kRoundColumns = 2 * kThreads * kVectorValues;

// Times the norm's weights. Its scale is one number a row, which changes no code.
struct Columns {
  __device__ void load(const LinearOp& op, int round) {
    const int first = round * kRoundColumns + threadIdx.x / kLanesPerRow * 2 * kStepColumns +
                      threadIdx.x % kLanesPerRow * kVectorValues;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int column = first + half * kStepColumns;
      const bool exists = column < op.weight.columns;
      inputs[half] = exists
                         ? load_words(op.input + int64_t{blockIdx.x} * op.weight.columns + column)
                         : uint4{};
      weights[half] =
          exists && op.norm.weight != nullptr ? load_words(op.norm.weight + column) : uint4{};
    }
  }

  __device__ static float value_of(const uint4 (&vectors)[2], int at) {
    const uint4& vector = vectors[at / kVectorValues];
    const uint32_t words[] = {vector.x, vector.y, vector.z, vector.w};
    const uint32_t word = words[at % kVectorValues / 2];
    return __uint_as_float(at % 2 == 0 ? word << 16 : word & 0xffff0000U);
  }
  __device__ float input(int at) const { return value_of(inputs, at); }
  template <bool kHasNorm>
  __device__ float weighed(const LinearOp& op, int at) const {
    return kHasNorm ? input(at) * (op.norm.offset + value_of(weights, at)) : input(at);
  }

  uint4 inputs[2];
  uint4 weights[2];
};

// A block has a row. Its first kHeldRounds rounds stay in registers, and the rest are read twice.
template <bool kHasNorm, int kHeldRounds>
__global__ __launch_bounds__(kThreads) void round_input_kernel(const __grid_constant__ LinearOp op,
                                                               int row_bytes, std::byte* codes,
                                                               float* scales) {
  wait_for_earlier_kernels();
  Columns held[kHeldRounds];
#pragma unroll
  for (int round = 0; round < kHeldRounds; ++round) held[round].load(op, round);
  const auto for_each_round = [&](const auto& use) {
#pragma unroll
    for (int round = 0; round < kHeldRounds; ++round) use(held[round], round);
#pragma unroll 1
    for (int round = kHeldRounds; round * kRoundColumns < row_bytes; ++round) {
      Columns columns;
      columns.load(op, round);
      use(columns, round);
    }
  };

  float squares = 0;
  float largest = 0;
  for_each_round([&](const Columns& columns, int) {
#pragma unroll
    for (int at = 0; at < 2 * kVectorValues; ++at) {
      squares += columns.input(at) * columns.input(at);
      largest = fmaxf(largest, fabsf(columns.weighed<kHasNorm>(op, at)));
    }
  });
  constexpr WeightFormat kFormat = WeightFormat::kFp8Group128;
  const float scale = fit_range(kFormat, 0, block_largest(largest)).scale(kFormat);
  const float inverse = 1 / scale;
  for_each_round([&](const Columns& columns, int round) {
    const auto pair = [&](int at) -> uint32_t {
      return __nv_cvt_float2_to_fp8x2({columns.weighed<kHasNorm>(op, at) * inverse,
                                       columns.weighed<kHasNorm>(op, at + 1) * inverse},
                                      __NV_SATFINITE, __NV_E4M3);
    };
    const auto word = [&](int at) { return pair(at) | pair(at + 2) << 16; };
    const int byte = round * kRoundColumns + threadIdx.x * sizeof(uint4);
    if (byte < row_bytes) {
      *reinterpret_cast<uint4*>(codes + int64_t{blockIdx.x} * row_bytes + byte) = {
          word(0), word(4), word(8), word(12)};
    }
  });
  const float norm_scale =
      kHasNorm
          ? rsqrtf(block_sum(squares) / static_cast<float>(op.weight.columns) + op.norm.epsilon)
          : 1;
  if (threadIdx.x == 0) scales[blockIdx.x] = scale * norm_scale;
}

}  // namespace

void launch_round_input(const Queue& queue, const LinearOp& op, std::byte* codes, float* scales) {
  // The widest inputs are those of a layer's last product, which has no norm.
  const auto kernel = op.norm.weight != nullptr            ? round_input_kernel<true, 1>
                      : op.weight.columns <= kRoundColumns ? round_input_kernel<false, 1>
                                                           : round_input_kernel<false, 4>;
  launch(queue, kernel, op.rows, kThreads, 0, op, CodedLayout(op.weight).row_bytes, codes, scales);
}

}  // namespace plimsoll::gpu
