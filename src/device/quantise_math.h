#pragma once

// The arithmetic of quantising at load, shared by every device. It must need no stack on a GPU:
// loops over a group are unrolled there.

#include <cmath>

#include "base/any_device.h"
#include "device/weight_format.h"

namespace plimsoll {

inline constexpr int kCompactGroupColumns = group_columns(WeightFormat::kInt4Compact);

PLIMSOLL_ANY_DEVICE inline uint8_t encode_weight(WeightFormat format, float value,
                                                 GroupScale group) {
  const float steps = value / group.scale(format) + group.zero(format);
  if (format == WeightFormat::kFp8Group128) return to_fp8(steps).bits;
  const auto largest_code = static_cast<float>((1 << code_bits(format)) - 1);
  return static_cast<uint8_t>(rintf(fminf(fmaxf(steps, 0.0F), largest_code)));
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
  const float bounded = fminf(fmaxf(scale, kSmallestCompactScale), kLargestCompactScale);
  const uint32_t scale_bits = (std::bit_cast<uint32_t>(bounded) + (1U << 17)) & ~((1U << 18) - 1);
  return {scale_bits | static_cast<uint32_t>(rintf(fminf(fmaxf(4 * zero, 0.0F), 63.0F)))};
}

// For kInt4Compact. A short group is filled up with zeros.
PLIMSOLL_ANY_DEVICE inline GroupScale fit_compact(const float (&values)[kCompactGroupColumns]) {
  float lowest = 0;
  float highest = 0;
  for (const float value : values) {
    lowest = fminf(lowest, value);
    highest = fmaxf(highest, value);
  }
  const float scale = fmaxf((highest - lowest) / 15, kSmallestCompactScale);
  return nearest_compact(scale, -lowest / scale);
}

}  // namespace plimsoll
