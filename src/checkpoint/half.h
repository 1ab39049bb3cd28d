#pragma once

#include <bit>
#include <cstdint>

namespace plimsoll {

// From fp16. Without branches, so that a loop over it vectorises.
inline float half_to_float(uint16_t half) {
  const uint32_t sign = (half & 0x8000U) << 16;
  const uint32_t magnitude = half & 0x7fffU;
  const uint32_t exponent_shift = (magnitude >= 0x7c00U ? 255U - 31U : 127U - 15U) << 23;
  const uint32_t normal = (magnitude << 13) + exponent_shift;
  const auto subnormal =
      std::bit_cast<uint32_t>(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
  const uint32_t is_subnormal = magnitude < 0x400U ? ~0U : 0U;
  return std::bit_cast<float>(sign | (subnormal & is_subnormal) | (normal & ~is_subnormal));
}

}  // namespace plimsoll
