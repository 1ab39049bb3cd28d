#pragma once

#include <bit>
#include <cstdint>

namespace plimsoll {

// E4M3: a sign, four bits of exponent and three of mantissa, with no infinity.
struct Fp8 {
  uint8_t bits;
};

inline constexpr float kLargestFp8 = 448;

// The two codes that mean NaN read as 480.
constexpr float to_float(Fp8 value) {
  const uint32_t code = value.bits & 0x7fU;
  const float size = code < 8 ? static_cast<float>(code) * 0x1p-9F
                              : std::bit_cast<float>((code << 20) + (120U << 23));
  return value.bits < 0x80 ? size : -size;
}

// Rounds to nearest, ties to even. What is too large, or NaN, becomes the largest.
constexpr Fp8 to_fp8(float value) {
  const auto sign = (std::bit_cast<uint32_t>(value) >> 24) & 0x80U;
  const float unbounded = value < 0 ? -value : value;
  const float size = unbounded < kLargestFp8 ? unbounded : kLargestFp8;
  // Floats near 2^14 are as far apart as the subnormal codes.
  if (size < 0x1p-6F) return {static_cast<uint8_t>(sign | std::bit_cast<uint32_t>(size + 0x1p14F))};
  const auto bits = std::bit_cast<uint32_t>(size) - (120U << 23);
  return {static_cast<uint8_t>(sign | ((bits + 0x7ffffU + ((bits >> 20) & 1U)) >> 20))};
}

}  // namespace plimsoll
