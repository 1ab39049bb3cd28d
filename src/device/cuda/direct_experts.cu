// An ExpertsOp of a few rows, in two kernels that are bound by reading the weights. Every block
// routes for itself, which is quicker than waiting for a kernel that does.

#include "base/arithmetic.h"
#include "device/cuda/expert_tools.cuh"

namespace plimsoll::gpu {
namespace {

constexpr int kGateBands = 2;
constexpr int kGateBandWarps = 4;
constexpr int kGateThreads = kGateBands * kGateBandWarps * kWarpThreads;
constexpr int kDownWarps = Routing::kMostChosen;
constexpr int kDownThreads = kDownWarps * kWarpThreads;
constexpr int kDownRows = 2 * kTileRows;

// For every thread of a block, once in a kernel. The choices from `choice_count` on are kElsewhere.
__device__ ExpertChoice route_in_block(const ExpertsOp& op, int row, int choice_count, int choice) {
  __shared__ int2 choices[kWarpThreads];
  if (threadIdx.x < kWarpThreads) {
    const ExpertChoice own = route_row(op, row, choice_count);
    choices[threadIdx.x] = {own.expert, __float_as_int(own.weight)};
  }
  __syncthreads();
  return {choices[choice].x, __int_as_float(choices[choice].y)};
}

// One token times 16 rows, over every `stride`th span. Each of a row's lanes ends with the sums.
template <WeightFormat kFormat>
class BandProduct {
 public:
  __device__ BandProduct(const ExpertWeights& weights, int low_row, int high_row, int first_span)
      : weights_(weights), low_(weights, low_row), high_(weights, high_row), span_(first_span) {
    low_.fetch(first_span);
    high_.fetch(first_span);
  }

  // `load(column)` gives the token's eight values from there on.
  template <typename Load>
  __device__ float2 multiply(int stride, const Load& load) {
    float sums[4] = {};
#pragma unroll 1
    for (; span_ < weights_.layout.spans; span_ += stride) {
      low_.begin(span_ + stride);
      high_.begin(span_ + stride);
#pragma unroll
      for (int quarter = 0; quarter < kQuarters; ++quarter) {
        const int column =
            span_ * kSpanColumns + quarter * kStepColumns + Lane().column * kVectorValues;
        const uint4 token = column < weights_.matrix.columns ? load(column) : uint4{};
        multiply_scaled<kFormat>(sums, low_.take(quarter), high_.take(quarter),
                                 {low_.scale(quarter), high_.scale(quarter)}, token);
      }
    }
    return {sums[0], sums[2]};
  }

 private:
  const ExpertWeights& weights_;
  RowReader<kFormat> low_;
  RowReader<kFormat> high_;
  int span_;
};

// Times the norm's weights. Its scale can wait until the sums are done.
__device__ uint4 load_weighed(const Bf16* input, const RmsNorm& norm, int column, float& squares) {
  const uint4 words = load_words(input + column);
  if (norm.weight == nullptr) return words;
  const uint4 weights = load_words(norm.weight + column);
  const auto weigh = [&](uint32_t pair, uint32_t weight_pair) {
    const float2 values = __bfloat1622float2(as_pair(pair));
    const float2 by = __bfloat1622float2(as_pair(weight_pair));
    squares = fmaf(values.x, values.x, fmaf(values.y, values.y, squares));
    return narrow_pair(values.x * (norm.offset + by.x), values.y * (norm.offset + by.y));
  };
  return {weigh(words.x, weights.x), weigh(words.y, weights.y), weigh(words.z, weights.z),
          weigh(words.w, weights.w)};
}

// Three blocks spill no register only on Hopper, and not with the bulkiest format.
constexpr int gate_blocks([[maybe_unused]] WeightFormat format) {
#if __CUDA_ARCH__ == 900
  if (format != WeightFormat::kInt8Group32) return 3;
#endif
  return 2;
}

// A block has some outputs (x) of one choice (y) of one row (z). A band is 8 gate rows and their
// up rows, and its warps share out the columns.
template <WeightFormat kFormat>
__global__ __launch_bounds__(kGateThreads, gate_blocks(kFormat)) void gate_kernel(
    const __grid_constant__ ExpertsOp op, const __grid_constant__ ExpertWeights weights,
    Bf16* gated) {
  __shared__ float3 warp_sums[kGateBands][kGateBandWarps][kTileRows];
  const Lane lane;
  const int width = op.width();
  const int band = lane.warp / kGateBandWarps;
  const int part = lane.warp % kGateBandWarps;
  const int output = (blockIdx.x * kGateBands + band) * kTileRows + lane.row;
  wait_for_earlier_kernels();
  const int expert = route_in_block(op, blockIdx.z, blockIdx.y + 1, blockIdx.y).expert;
  if (expert == kElsewhere) return;

  const int gate_row = expert * 2 * width + min(output, width - 1);
  const Bf16* const input = op.input + blockIdx.z * op.hidden_size();
  float squares = 0;
  const float2 sums = BandProduct<kFormat>(weights, gate_row, gate_row + width, part)
                          .multiply(kGateBandWarps, [&](int column) {
                            return load_weighed(input, op.norm, column, squares);
                          });
  squares = warp_sum<kLanesPerRow>(squares);
  if (lane.column == 0) warp_sums[band][part][lane.row] = {sums.x, sums.y, squares};
  __syncthreads();

  if (part != 0 || lane.column != 0 || output >= width) return;
  float3 total = {};
#pragma unroll
  for (const auto& own : warp_sums[band]) {
    total = {total.x + own[lane.row].x, total.y + own[lane.row].y, total.z + own[lane.row].z};
  }
  const float scale = op.norm.weight != nullptr
                          ? rsqrtf(total.z / static_cast<float>(op.hidden_size()) + op.norm.epsilon)
                          : 1;
  gated[(blockIdx.z * gridDim.y + blockIdx.y) * width + output] =
      narrow(silu(total.x * scale) * total.y * scale);
}

// A block has 16 outputs (x) of one row (y), and its warps share out the choices and their columns.
// It starts only once the kernel before has waited for the router, so it may route and fetch before
// its own wait.
template <WeightFormat kFormat>
__global__ __launch_bounds__(kDownThreads,
                             1) void down_kernel(const __grid_constant__ ExpertsOp op,
                                                 const __grid_constant__ ExpertWeights weights,
                                                 const Bf16* gated) {
  __shared__ float warp_sums[kDownWarps][kDownRows];
  const Lane lane;
  const int outputs = op.hidden_size();
  const int parts = kDownWarps / op.routing.chosen_count;
  const int choice = lane.warp / parts;
  const ExpertChoice routed = route_in_block(op, blockIdx.y, op.routing.chosen_count, choice);
  const int expert = routed.expert;
  const float weight = expert != kElsewhere ? routed.weight : 0;
  const auto row_of = [&](int row) {
    return max(expert, 0) * outputs + min(int(blockIdx.x) * kDownRows + row, outputs - 1);
  };
  BandProduct<kFormat> product(weights, row_of(lane.row), row_of(lane.row + kTileRows),
                               expert != kElsewhere ? lane.warp % parts : weights.layout.spans);
  wait_for_earlier_kernels();

  const int output = blockIdx.x * kDownRows + threadIdx.x;
  const bool stores = threadIdx.x < kDownRows && output < outputs;
  Bf16* const stored = op.output + blockIdx.y * outputs + output;
  float total = stores && op.epilogue == Epilogue::kAdd ? widen(*stored) : 0;
  const Bf16* const input = gated + (blockIdx.y * op.routing.chosen_count + choice) * op.width();
  const float2 sums =
      product.multiply(parts, [&](int column) { return load_words(input + column); });
  if (lane.column == 0) {
    warp_sums[lane.warp][lane.row] = sums.x * weight;
    warp_sums[lane.warp][lane.row + kTileRows] = sums.y * weight;
  }
  __syncthreads();
  if (!stores) return;
#pragma unroll
  for (const auto& own : warp_sums) total += own[threadIdx.x];
  *stored = narrow(total);
}

}  // namespace

void launch_direct_experts(const Queue& queue, const ExpertsOp& op, Bf16* gated) {
  with_expert_format(op.gate_up.format, [&](auto format) {
    const dim3 grid(ceil_div(op.width(), kGateBands * kTileRows), op.routing.chosen_count, op.rows);
    launch(queue, gate_kernel<decltype(format)::value>, grid, kGateThreads, 0, op,
           ExpertWeights(op.gate_up), gated);
  });
  with_expert_format(op.down.format, [&](auto format) {
    const dim3 grid(ceil_div(op.hidden_size(), kDownRows), op.rows);
    launch(queue, down_kernel<decltype(format)::value>, grid, kDownThreads, 0, op,
           ExpertWeights(op.down), gated);
  });
}

}  // namespace plimsoll::gpu
