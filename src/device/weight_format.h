#pragma once

// The formats of weights, as every device understands them. Their order in memory is each device's
// own.

#include <bit>
#include <cstdint>

#include "base/fp8.h"
#include "base/half.h"

namespace plimsoll {

enum class WeightFormat {
  kPlainBf16,   // row-major, for vectors
  kPackedBf16,  // in the order that the device's products read; only the device can index it

  // Coded: each weight has a code, and each group of columns in a row has a GroupScale. A row's
  // last group may be short.
  kInt4Compact,  // groups of 32, whose GroupScale has 16 bits: 4.5 bits a weight
  kInt4Group32,
  kInt4Group128,
  kInt4Offset,   // groups of 32, each with an offset in the place of a zero
  kInt5Offset,   // the same
  kInt6Group16,  // groups of 16, whose GroupScale has 16 bits, since the zero is always 32
  kInt8Group32,
  kInt8Group128,
  kFp8Group128,
};

constexpr bool is_coded(WeightFormat format) {
  return format != WeightFormat::kPlainBf16 && format != WeightFormat::kPackedBf16;
}

// The rest is for coded formats.
constexpr bool has_offsets(WeightFormat format) {
  return format == WeightFormat::kInt4Offset || format == WeightFormat::kInt5Offset;
}
// These hold GGUF's, and have their scales and offsets in fp16.
constexpr bool has_half_scales(WeightFormat format) {
  return has_offsets(format) || format == WeightFormat::kInt6Group16;
}
inline constexpr int kInt6Zero = 32;

constexpr int code_bits(WeightFormat format) {
  using enum WeightFormat;
  if (format == kInt8Group32 || format == kInt8Group128 || format == kFp8Group128) return 8;
  if (format == kInt6Group16) return 6;
  return format == kInt5Offset ? 5 : 4;
}
// Codes of 5 and 6 bits are stored as nibbles, with their upper bits apart.
constexpr int upper_code_bits(WeightFormat format) {
  return code_bits(format) % 4;
}
constexpr int lower_code_bits(WeightFormat format) {
  return code_bits(format) - upper_code_bits(format);
}
constexpr int group_columns(WeightFormat format) {
  using enum WeightFormat;
  if (format == kInt6Group16) return 16;
  return format == kInt4Group128 || format == kInt8Group128 || format == kFp8Group128 ? 128 : 32;
}
constexpr int group_scale_bytes(WeightFormat format) {
  return format == WeightFormat::kInt4Compact || format == WeightFormat::kInt6Group16 ? 2 : 4;
}

// weight = (code - zero) * scale - offset.
//
// With FP8 codes, it is the scale as a float. With half scales, the lower 16 bits are the scale and
// the upper 16 any offset. Otherwise the upper 24 bits are those of the scale as a float, which
// hold any fp16 or bf16 exactly, and the lower 8 are the zero: in quarters and below 32 for 4-bit
// codes, and whole for 8-bit ones.
struct GroupScale {
  uint32_t bits;

  static constexpr GroupScale of_halves(float scale, float offset = 0) {
    return {float_to_half(scale) | (uint32_t{float_to_half(offset)} << 16)};
  }

  // For the other formats. Rounds both to what can be held.
  static constexpr GroupScale of(WeightFormat format, float scale, float zero = 0) {
    const auto scale_bits = std::bit_cast<uint32_t>(scale);
    if (format == WeightFormat::kFp8Group128) return {scale_bits};
    const float zero_steps = code_bits(format) == 4 ? 4 * zero : zero;
    return {((scale_bits + 0x80U) & ~0xffU) | (static_cast<uint32_t>(2 * zero_steps + 1) / 2)};
  }

  constexpr float scale(WeightFormat format) const {
    if (has_half_scales(format)) return half_to_float(static_cast<uint16_t>(bits));
    return std::bit_cast<float>(format == WeightFormat::kFp8Group128 ? bits : bits & ~0xffU);
  }
  constexpr float zero(WeightFormat format) const {
    if (format == WeightFormat::kFp8Group128 || has_offsets(format)) return 0;
    if (format == WeightFormat::kInt6Group16) return kInt6Zero;
    return static_cast<float>(bits & 0xffU) * (code_bits(format) == 4 ? 0.25F : 1);
  }
  constexpr float offset(WeightFormat format) const {
    return has_offsets(format) ? half_to_float(static_cast<uint16_t>(bits >> 16)) : 0;
  }
};

constexpr float decode_weight(WeightFormat format, uint8_t code, GroupScale group) {
  const float value =
      format == WeightFormat::kFp8Group128 ? to_float(Fp8{code}) : static_cast<float>(code);
  return (value - group.zero(format)) * group.scale(format) - group.offset(format);
}

// kInt4Compact's 16 bits: five of the scale's exponent and five of its mantissa, then the zero,
// which is below 16.
inline constexpr float kSmallestCompactScale = 0x1p-24F;
inline constexpr float kLargestCompactScale = 252;
inline constexpr uint32_t kCompactScaleBias = std::bit_cast<uint32_t>(kSmallestCompactScale);

constexpr GroupScale widen_group_scale(uint16_t bits) {
  return {(((bits & 0xffc0U) << 12) + kCompactScaleBias) | (bits & 0x3fU)};
}
// For one that widen_group_scale() can give.
constexpr uint16_t compact_group_scale(GroupScale group) {
  return static_cast<uint16_t>((((group.bits - kCompactScaleBias) >> 12) & 0xffc0U) |
                               (group.bits & 0x3fU));
}

}  // namespace plimsoll
