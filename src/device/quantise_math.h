#pragma once

// The arithmetic of quantising at load, shared by every device.

#include <cmath>

#include "base/any_device.h"
#include "device/compact_search.h"
#include "device/weight_format.h"

namespace plimsoll {

struct OneLane {
  using Floats = float;
  using Words = uint32_t;

  PLIMSOLL_ANY_DEVICE static float as_floats(uint32_t bits) { return std::bit_cast<float>(bits); }
  PLIMSOLL_ANY_DEVICE static uint32_t as_words(float value) {
    return std::bit_cast<uint32_t>(value);
  }
};

PLIMSOLL_ANY_DEVICE inline uint8_t encode_weight(WeightFormat format, float value,
                                                 GroupScale group) {
  const float steps = value / group.scale(format) + group.zero(format);
  if (format == WeightFormat::kFp8Group128) return to_fp8(steps).bits;
  const auto largest_code = static_cast<float>((1 << code_bits(format)) - 1);
  return static_cast<uint8_t>(CompactSearch<OneLane>::nearest_code(steps, largest_code));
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

// For kInt4Compact. A short group is filled up with zeros.
PLIMSOLL_ANY_DEVICE inline GroupScale fit_compact(const float (&values)[kCompactGroupColumns]) {
  const auto best = CompactSearch<OneLane>::fit(values);
  return GroupScale::of(WeightFormat::kInt4Compact, best.scale, best.zero);
}

}  // namespace plimsoll
