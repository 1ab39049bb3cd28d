#pragma once

#include "device/cpu/kernel_set.h"
#include "device/cpu/simd.h"

namespace plimsoll::cpu {

template <typename V>
class RowKernels {
 public:
  static void normalise(const NormOp& op, int row) {
    const int width = op.width;
    const Bf16* const input = op.input + int64_t{row} * width;
    const float mean = op.bias != nullptr ? mean_of(input, width) : 0;
    const float scale = 1 / std::sqrt(variance_of(input, width, mean) + op.epsilon);
    for (int i = 0; i < width; i += V::kLanes) {
      const int count = width - i;
      Floats values = (V::load(input + i, count) - mean) * scale * V::load(op.weight + i, count);
      if (op.bias != nullptr) values += V::load(op.bias + i, count);
      V::store(op.output + int64_t{row} * width + i, values, count);
    }
  }

  // As x * sigmoid(2u), which equals x * (1 + tanh(u)) / 2.
  static void apply_tanh_gelu(Bf16* values, int count) {
    for (int i = 0; i < count; i += V::kLanes) {
      const Floats x = V::load(values + i, count - i);
      const Floats twice_u = x * (x * x * 0.0713548163F + 1.59576912F);
      const Floats decay = V::exp(V::as_floats(V::as_words(twice_u) | 0x80000000U));
      V::store(values + i, (x < 0.0F ? x * decay : x) / (1.0F + decay), count - i);
    }
  }

 private:
  using Floats = typename V::Floats;

  static float mean_of(const Bf16* values, int count) {
    Floats sums{};
    for (int i = 0; i < count; i += V::kLanes) sums += V::load(values + i, count - i);
    return V::sum_of_lanes(sums) / static_cast<float>(count);
  }

  static float variance_of(const Bf16* values, int count, float mean) {
    Floats squares{};
    for (int i = 0; i < count; i += V::kLanes) {
      Floats distances = V::load(values + i, count - i) - mean;
      for (int lane = count - i; lane < V::kLanes; ++lane) distances[lane] = 0;
      squares += distances * distances;
    }
    return V::sum_of_lanes(squares) / static_cast<float>(count);
  }
};

}  // namespace plimsoll::cpu
