#pragma once

// The arithmetic of quantising at load, shared by every device. It must need no stack on a GPU:
// loops over a group are unrolled there.

#include <cmath>

#include "base/any_device.h"
#include "device/weight_format.h"

#ifdef __CUDA_ARCH__
#define PLIMSOLL_UNROLL_ON_GPU _Pragma("unroll")
#else
#define PLIMSOLL_UNROLL_ON_GPU
#endif

namespace plimsoll {
namespace quantising {

// A product that is never fused into a sum, so that every device breaks a near tie the same way.
PLIMSOLL_ANY_DEVICE inline float times(float left, float right) {
#ifdef __CUDA_ARCH__
  return __fmul_rn(left, right);
#else
  return left * right;
#endif
}

// These avoid fminf() and rintf(), which are calls on a plain x86, and branches, which keep a
// loop from being vectorised. `low` is not negative. A NaN gives one of the ends.
PLIMSOLL_ANY_DEVICE inline float clamp(float value, float low, float high) {
  const auto bits = [](float number) { return std::bit_cast<int32_t>(number); };
  const auto choose = [](bool is_first, int32_t first, int32_t second) {
    return second ^ ((first ^ second) & -static_cast<int32_t>(is_first));
  };
  const int32_t raised = choose(bits(value) > bits(low), bits(value), bits(low));
  return std::bit_cast<float>(choose(raised < bits(high), raised, bits(high)));
}
PLIMSOLL_ANY_DEVICE inline float nearest_whole(float value) {
  constexpr float kHoldsNoFraction = 0x1.8p23F;
  return (value + kHoldsNoFraction) - kHoldsNoFraction;
}
PLIMSOLL_ANY_DEVICE inline float nearest_code(float steps, float largest_code) {
  return nearest_whole(clamp(steps, 0, largest_code));
}

}  // namespace quantising

inline constexpr int kCompactGroupColumns = group_columns(WeightFormat::kInt4Compact);

PLIMSOLL_ANY_DEVICE inline uint8_t encode_weight(WeightFormat format, float value,
                                                 GroupScale group) {
  const float steps = value / group.scale(format) + group.zero(format);
  if (format == WeightFormat::kFp8Group128) return to_fp8(steps).bits;
  const auto largest_code = static_cast<float>((1 << code_bits(format)) - 1);
  return static_cast<uint8_t>(quantising::nearest_code(steps, largest_code));
}

// For kInt8Group128 and kFp8Group128, from a group's extremes, between which 0 lies.
PLIMSOLL_ANY_DEVICE inline GroupScale fit_range(WeightFormat format, float lowest, float highest) {
  constexpr float kSmallestScale = 0x1p-60F;
  if (format == WeightFormat::kFp8Group128) {
    return GroupScale::of(format, fmaxf(fmaxf(-lowest, highest) / kLargestFp8, kSmallestScale));
  }
  const float scale = fmaxf((highest - lowest) / 255, kSmallestScale);
  return GroupScale::of(format, scale, -lowest / scale);
}

// The nearest that kInt4Compact can hold.
PLIMSOLL_ANY_DEVICE inline GroupScale nearest_compact(float scale, float zero) {
  const float bounded = quantising::clamp(scale, kSmallestCompactScale, kLargestCompactScale);
  const uint32_t scale_bits = (std::bit_cast<uint32_t>(bounded) + (1U << 17)) & ~((1U << 18) - 1);
  const auto zero_quarters = static_cast<int32_t>(quantising::nearest_code(4 * zero, 63));
  return {scale_bits | static_cast<uint32_t>(zero_quarters)};
}

namespace quantising {

// How much an error in a weight counts, from its size alone, in steps. The few inputs that are
// hundreds of times the rest meet weights that are either very large or all but zero. Keeping those
// raises the squared error by a tenth, and lowers the KL divergence of real models.
PLIMSOLL_ANY_DEVICE inline float importance(float steps) {
  const float square = times(steps, steps);
  return 32 + square + 16 / (square + 0.02F);
}

// Sums over a group's values, each counted by its importance, for one way of giving them codes.
// Values are in units of the plain step: a fifteenth of the group's range.
struct Moments {
  float count;
  float values;
  float codes;
  float squared_codes;
  float codes_by_values;
};

struct CompactFit {
  GroupScale group;
  float error;  // squared, less a term that is the same for every fit of the group
};

// Least squares for fixed codes. The zero's grid is the coarser, so the zero is rounded first, and
// the scale makes up for it.
PLIMSOLL_ANY_DEVICE inline CompactFit refit(const Moments& sums, float plain_step) {
  constexpr WeightFormat kFormat = WeightFormat::kInt4Compact;
  constexpr float kTiny = 0x1p-10F;
  const float spread = times(sums.count, sums.squared_codes) - times(sums.codes, sums.codes);
  const float match = times(sums.count, sums.codes_by_values) - times(sums.codes, sums.values);
  // Where all codes are the same, any step will do.
  const float codes_per_step = clamp(spread / match, 0.875F, 1.25F);
  const float best_zero = (sums.codes - times(sums.values, codes_per_step)) / sums.count;
  const float zero = nearest_code(4 * best_zero, 63) / 4;

  const float squares = sums.squared_codes + times(zero, times(zero, sums.count) - 2 * sums.codes);
  const float products = sums.codes_by_values - times(zero, sums.values);
  const GroupScale group = nearest_compact(products / (squares + kTiny) * plain_step, zero);
  const float steps = group.scale(kFormat) / plain_step;
  return {group, times(steps, times(steps, squares) - 2 * products)};
}

}  // namespace quantising

// For kInt4Compact. A short group is filled up with zeros.
//
// Each end of the codes' range is tried at four places around the group's extreme. Each of those 16
// trials gives the values their codes, and the scale and zero are then refitted to those codes.
// Four run side by side, so a CPU vectorises across them and every sum keeps its order.
PLIMSOLL_ANY_DEVICE inline GroupScale fit_compact(const float (&values)[kCompactGroupColumns]) {
  using namespace quantising;
  constexpr int kPlaces = 4;
  // How many steps of the group's range a trial cuts off at one end. It stays under a half, so no
  // code needs clamping.
  const auto cut_steps = [](int place) { return times(static_cast<float>(place), 0.35F) - 0.575F; };

  float lowest = 0;
  float highest = 0;
  PLIMSOLL_UNROLL_ON_GPU
  for (const float value : values) {
    lowest = value < lowest ? value : lowest;
    highest = value > highest ? value : highest;
  }
  const float plain_step =
      clamp((highest - lowest) / 15, kSmallestCompactScale, kLargestCompactScale);
  const float to_steps = 1 / plain_step;
  const float plain_zero = times(-lowest, to_steps);

  float steps[kCompactGroupColumns];
  float importances[kCompactGroupColumns];
  float count = 0;
  float value_sum = 0;
  PLIMSOLL_UNROLL_ON_GPU
  for (int at = 0; at < kCompactGroupColumns; ++at) {
    steps[at] = times(values[at], to_steps);
    importances[at] = importance(steps[at]);
    count += importances[at];
    value_sum += times(importances[at], steps[at]);
  }

  CompactFit best{nearest_compact(plain_step, plain_zero), INFINITY};
  for (int low_place = 0; low_place < kPlaces; ++low_place) {
    const float low_cut = cut_steps(low_place);
    float slopes[kPlaces];
    float zeros[kPlaces];
    PLIMSOLL_UNROLL_ON_GPU
    for (int trial = 0; trial < kPlaces; ++trial) {
      slopes[trial] = (15 + low_cut + cut_steps(trial)) / 15;
      zeros[trial] = times(plain_zero, slopes[trial]) - low_cut;
    }

    float codes[kPlaces] = {};
    float squared_codes[kPlaces] = {};
    float codes_by_values[kPlaces] = {};
    PLIMSOLL_UNROLL_ON_GPU
    for (int at = 0; at < kCompactGroupColumns; ++at) {
      PLIMSOLL_UNROLL_ON_GPU
      for (int trial = 0; trial < kPlaces; ++trial) {
        const float code = nearest_whole(times(steps[at], slopes[trial]) + zeros[trial]);
        const float counted_code = times(importances[at], code);
        codes[trial] += counted_code;
        squared_codes[trial] += times(counted_code, code);
        codes_by_values[trial] += times(counted_code, steps[at]);
      }
    }

    CompactFit fits[kPlaces];
    PLIMSOLL_UNROLL_ON_GPU
    for (int trial = 0; trial < kPlaces; ++trial) {
      fits[trial] =
          refit({count, value_sum, codes[trial], squared_codes[trial], codes_by_values[trial]},
                plain_step);
    }
    PLIMSOLL_UNROLL_ON_GPU
    for (const CompactFit& fit : fits) {
      if (fit.error < best.error) best = fit;
    }
  }
  return best.group;
}

}  // namespace plimsoll
