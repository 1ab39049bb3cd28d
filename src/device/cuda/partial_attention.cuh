#pragma once

// A long context is split into chunks. Each leaves, for a head, its mean of the values and the
// logarithm of its weights' sum, in base 2. A warp joins them, with a lane's channels together.

#include <cmath>
#include <numbers>

#include "device/cuda/kernel_tools.cuh"

namespace plimsoll::gpu {

// Below every score, and yet it leaves no NaN when it is taken from minus infinity.
inline constexpr float kLowestScore = -1e30F;

__device__ inline float power_of_two(float exponent) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
  return exponent;
}

// What takes the product of a query and a key to a power of two.
inline float score_scale(const AttentionShape& shape) {
  return std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(shape.head_size));
}

template <int kCount>
struct alignas(std::min<size_t>(kCount * sizeof(float), 16)) FloatVector {
  __device__ static FloatVector& at(float* address) {
    return *reinterpret_cast<FloatVector*>(address);
  }

  __device__ void multiply(float factor) {
#pragma unroll
    for (float& value : values) value *= factor;
  }
  __device__ void add(float weight, FloatVector other) {
#pragma unroll
    for (int index = 0; index < kCount; ++index) values[index] += weight * other.values[index];
  }
  __device__ Bf16Vector<kCount> narrowed() const {
    Bf16Vector<kCount> vector;
#pragma unroll
    for (int index = 0; index < kCount; ++index) vector.values[index] = narrow(values[index]);
    return vector;
  }

  float values[kCount];
};

// The heads `first`, `first + stride` and so on, in that order.
template <int kPerLane>
__device__ FloatVector<kPerLane> join_partials(const PartialAttention& partials, int first,
                                               int stride, int count) {
  using Vector = FloatVector<kPerLane>;
  constexpr int kRoundChunks = std::min(64 / kPerLane, 16);
  Vector sums{};
  float largest = kLowestScore;
  float weights = 0;
#pragma unroll 1
  for (int done = 0; done < count; done += kRoundChunks) {
    Vector means[kRoundChunks];
    float log_sums[kRoundChunks];
#pragma unroll
    for (int at = 0; at < kRoundChunks; ++at) {
      const int head = first + min(done + at, count - 1) * stride;
      means[at] = Vector::at(partials.means +
                             (head * kWarpThreads + threadIdx.x % kWarpThreads) * kPerLane);
      log_sums[at] = partials.log_sums[head];
    }
    const float earlier_largest = largest;
#pragma unroll
    for (const float log_sum : log_sums) largest = fmaxf(largest, log_sum);
    const float decay = power_of_two(earlier_largest - largest);
    weights *= decay;
    sums.multiply(decay);
#pragma unroll
    for (int at = 0; at < kRoundChunks; ++at) {
      const float weight = done + at < count ? power_of_two(log_sums[at] - largest) : 0;
      weights += weight;
      sums.add(weight, means[at]);
    }
  }
  sums.multiply(__fdividef(1, weights));
  return sums;
}

}  // namespace plimsoll::gpu
