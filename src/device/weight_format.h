#pragma once

// The formats of weights, as every device understands them. Their order in memory is each device's
// own.

#include <bit>
#include <cstdint>

#include "base/fp8.h"

namespace plimsoll {

enum class WeightFormat {
  kPlainBf16,   // row-major, for vectors
  kPackedBf16,  // in the order that the device's products read; only the device can index it

  // Coded: each weight has a code, and each group of columns in a row has a GroupScale. A row's
  // last group may be short.
  kInt4Compact,  // groups of 32, whose GroupScale has 16 bits: 4.5 bits a weight
  kInt4Group32,
  kInt4Group128,
  kInt8Group32,
  kInt8Group128,
  kFp8Group128,
};

constexpr bool is_coded(WeightFormat format) {
  return format >= WeightFormat::kInt4Compact;
}

// These three are for coded formats.
constexpr int code_bits(WeightFormat format) {
  return format <= WeightFormat::kInt4Group128 ? 4 : 8;
}
constexpr int group_columns(WeightFormat format) {
  using enum WeightFormat;
  return format == kInt4Compact || format == kInt4Group32 || format == kInt8Group32 ? 32 : 128;
}
constexpr int group_scale_bytes(WeightFormat format) {
  return format == WeightFormat::kInt4Compact ? 2 : 4;
}

// With integer codes, weight = (code - zero) * scale. The upper 24 bits are those of the scale as a
// float, which hold any fp16 or bf16 exactly. The lower 8 are the zero: in quarters and below 32
// for 4-bit codes, and whole for 8-bit ones. With FP8 codes, it is the scale as a float.
struct GroupScale {
  uint32_t bits;

  // Rounds both to what can be held.
  static constexpr GroupScale of(WeightFormat format, float scale, float zero = 0) {
    const auto scale_bits = std::bit_cast<uint32_t>(scale);
    if (format == WeightFormat::kFp8Group128) return {scale_bits};
    const float zero_steps = code_bits(format) == 4 ? 4 * zero : zero;
    return {((scale_bits + 0x80U) & ~0xffU) | (static_cast<uint32_t>(2 * zero_steps + 1) / 2)};
  }

  constexpr float scale(WeightFormat format) const {
    return std::bit_cast<float>(format == WeightFormat::kFp8Group128 ? bits : bits & ~0xffU);
  }
  constexpr float zero(WeightFormat format) const {
    if (format == WeightFormat::kFp8Group128) return 0;
    return static_cast<float>(bits & 0xffU) * (code_bits(format) == 4 ? 0.25F : 1);
  }
};

constexpr float decode_weight(WeightFormat format, uint8_t code, GroupScale group) {
  const float value =
      format == WeightFormat::kFp8Group128 ? to_float(Fp8{code}) : static_cast<float>(code);
  return (value - group.zero(format)) * group.scale(format);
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
