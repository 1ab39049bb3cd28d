#pragma once

#include <bit>
#include <cstdint>

namespace plimsoll {

inline constexpr float kLargestHalf = 65504;

// From fp16. Without branches, so that a loop over it vectorises.
constexpr float half_to_float(uint16_t half) {
  const uint32_t sign = (half & 0x8000U) << 16;
  const uint32_t magnitude = half & 0x7fffU;
  const uint32_t exponent_shift = (magnitude >= 0x7c00U ? 255U - 31U : 127U - 15U) << 23;
  const uint32_t normal = (magnitude << 13) + exponent_shift;
  const auto subnormal =
      std::bit_cast<uint32_t>(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
  const uint32_t is_subnormal = magnitude < 0x400U ? ~0U : 0U;
  return std::bit_cast<float>(sign | (subnormal & is_subnormal) | (normal & ~is_subnormal));
}

// Rounds to nearest, ties to even. What is too large, or NaN, becomes the largest.
constexpr uint16_t float_to_half(float value) {
  const auto sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000U;
  const auto unbounded = std::bit_cast<float>(std::bit_cast<uint32_t>(value) & 0x7fffffffU);
  const float size = unbounded < kLargestHalf ? unbounded : kLargestHalf;
  // Floats near 1/2 are as far apart as the subnormals.
  if (size < 0x1p-14F) return static_cast<uint16_t>(sign | std::bit_cast<uint32_t>(size + 0.5F));
  const auto bits = std::bit_cast<uint32_t>(size) - (112U << 23);
  return static_cast<uint16_t>(sign | ((bits + 0xfffU + ((bits >> 13) & 1U)) >> 13));
}

}  // namespace plimsoll
