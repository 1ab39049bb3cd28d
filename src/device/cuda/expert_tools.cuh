#pragma once

// What the kernels of an ExpertsOp share: routing, and reading a row of weights in any format.

#include "device/cuda/coded_span.cuh"
#include "device/gpu_experts.h"

namespace plimsoll::gpu {

// Above 0, and in the order of the floats. A NaN has a place too, so choices stay distinct.
__device__ inline uint32_t ranking_key(float value) {
  const uint32_t bits = __float_as_uint(value);
  return max(bits ^ ((bits >> 31) != 0 ? ~0U : 1U << 31), 1U);
}

template <int kLaneExperts>
__device__ ExpertChoice route_among(const ExpertsOp& op, int row, int choice_count) {
  const Routing& routing = op.routing;
  const int lane = threadIdx.x % kWarpThreads;
  float scores[kLaneExperts];
  float biases[kLaneExperts];
  float largest = -INFINITY;
#pragma unroll
  for (int at = 0; at < kLaneExperts; ++at) {
    const int expert = at * kWarpThreads + lane;
    const bool exists = expert < routing.expert_count;
    scores[at] = exists ? __ldcg(op.logits + row * routing.expert_count + expert) : -INFINITY;
    biases[at] = exists && op.choice_biases != nullptr ? op.choice_biases[expert] : 0;
    largest = fmaxf(largest, scores[at]);
  }
  const bool is_softmax = routing.scoring == Scoring::kSoftmax;
#pragma unroll
  for (int distance = kWarpThreads / 2; distance > 0; distance /= 2) {
    largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, distance));
  }
  float all_scores = 0;
#pragma unroll
  for (float& score : scores) {
    score = is_softmax ? __expf(score - largest) : sigmoid(score);
    all_scores += score;
  }
  const float share = is_softmax ? __fdividef(1, warp_sum(all_scores)) : 1;
  uint32_t keys[kLaneExperts];
#pragma unroll
  for (int at = 0; at < kLaneExperts; ++at) {
    scores[at] *= share;
    const bool exists = at * kWarpThreads + lane < routing.expert_count;
    keys[at] = exists ? ranking_key(scores[at] + biases[at]) : 0;
  }

  ExpertChoice own{kElsewhere, 0};
#pragma unroll 1
  for (int choice = 0; choice < choice_count; ++choice) {
    uint32_t best_key = keys[0];
    int best_at = 0;
#pragma unroll
    for (int at = 1; at < kLaneExperts; ++at) {
      if (keys[at] > best_key) best_at = at;
      best_key = max(best_key, keys[at]);
    }
    const bool has_best = __reduce_max_sync(kAllLanes, best_key) == best_key;
    const int expert = __reduce_min_sync(
        kAllLanes, has_best ? best_at * kWarpThreads + lane : Routing::kMostExperts);
    float score = 0;
#pragma unroll
    for (int at = 0; at < kLaneExperts; ++at) {
      const bool is_chosen = at * kWarpThreads + lane == expert;
      score = is_chosen ? scores[at] : score;
      keys[at] = is_chosen ? 0 : keys[at];
    }
    score = __shfl_sync(kAllLanes, score, expert % kWarpThreads);
    if (lane == choice) own = {expert, score};
  }
  constexpr float kLeastSum = 1e-20F;
  const float sum = routing.normalises ? warp_sum(own.weight) + kLeastSum : 1;
  const int held = own.expert - op.first_held;
  const bool is_held = lane < routing.chosen_count && held >= 0 && held < op.held_count();
  return {is_held ? held : kElsewhere, __fdividef(own.weight, sum) * routing.scale};
}

// All lanes of a warp call it, and each below `choice_count` gets that choice. The weights are
// right only if that is all of them.
__device__ inline ExpertChoice route_row(const ExpertsOp& op, int row, int choice_count) {
  constexpr int kLaneExperts = Routing::kMostExperts / kWarpThreads;
  return 2 * op.routing.expert_count <= Routing::kMostExperts
             ? route_among<kLaneExperts / 2>(op, row, choice_count)
             : route_among<kLaneExperts>(op, row, choice_count);
}

// A matrix, with all that a kernel needs to index it.
struct ExpertWeights {
  explicit ExpertWeights(const Matrix& weights)
      : matrix(weights), layout(is_coded(weights.format) ? weights : as_coded(weights)) {}

  Matrix matrix;
  CodedLayout layout;  // for bf16, only its spans count

 private:
  static Matrix as_coded(Matrix weights) {
    weights.format = WeightFormat::kInt8Group128;
    return weights;
  }
};

// As with_format(). No model with experts is read from GGUF, so its formats get no kernels.
template <typename Use>
void with_expert_format(WeightFormat format, const Use& use) {
  with_format(format, [&](auto constant) {
    if constexpr (!has_half_scales(decltype(constant)::value)) use(constant);
  });
}

// One lane's way through spans of a row, with the next one always on its way. After fetch() has
// named the first, each span is begun, and then each of its quarters taken once.
template <WeightFormat kFormat>
class RowReader {
 public:
  __device__ RowReader(const ExpertWeights& weights, int row) : weights_(weights), row_(row) {}

  __device__ void fetch(int span) {
    if (span >= weights_.layout.spans) return;
    // Otherwise the compiler keeps the row's two addresses, and has no registers for them.
    asm volatile("" : "+r"(row_));
    next_.load(CodedRow(weights_.matrix, weights_.layout, row_, Lane().column), span);
  }
  __device__ void begin(int following_span) {
    present_ = next_;
    fetch(following_span);
  }
  // Eight columns, which have yet to be multiplied by the scale.
  __device__ uint4 take(int quarter) { return present_.centred(quarter); }
  __device__ float scale(int quarter) const { return present_.scale(quarter); }

 private:
  const ExpertWeights& weights_;
  int row_;
  CodedSpan<kFormat> present_;
  CodedSpan<kFormat> next_;
};

template <>
class RowReader<WeightFormat::kPackedBf16> {
 public:
  __device__ RowReader(const ExpertWeights& weights, int row)
      : values_(reinterpret_cast<const Bf16*>(weights.matrix.data) +
                int64_t{row} * weights.matrix.columns + Lane().column * kVectorValues),
        columns_(weights.matrix.columns - Lane().column * kVectorValues) {}

  __device__ void fetch(int span) {
    begin(span);
#pragma unroll
    for (int quarter = 0; quarter < kQuarters; ++quarter) take(quarter);
  }
  __device__ void begin(int following_span) { next_column_ = following_span * kSpanColumns; }
  __device__ uint4 take(int quarter) {
    const uint4 words = quarters_[quarter];
    const int column = next_column_ + quarter * kStepColumns;
    quarters_[quarter] = column < columns_ ? stream_weights(values_ + column) : uint4{};
    return words;
  }
  __device__ static float scale(int /*quarter*/) { return 1; }

 private:
  const Bf16* values_;
  int columns_;
  int next_column_ = 0;
  uint4 quarters_[kQuarters] = {};
};

// sums += the tokens times two rows' quarters, as RowReader gave them.
template <WeightFormat kFormat>
__device__ void multiply_scaled(float (&sums)[4], uint4 low, uint4 high, float2 scales,
                                uint4 tokens) {
  if constexpr (is_coded(kFormat)) {
    float unscaled[4] = {};
    multiply_add(unscaled, low, high, tokens);
#pragma unroll
    for (int at = 0; at < 4; ++at)
      sums[at] = fmaf(unscaled[at], at < 2 ? scales.x : scales.y, sums[at]);
  } else {
    multiply_add(sums, low, high, tokens);
  }
}

}  // namespace plimsoll::gpu
