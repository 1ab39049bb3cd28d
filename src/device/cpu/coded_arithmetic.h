#pragma once

// The ways to multiply codes. Each takes an octet of columns in kSteps steps. A step has a vector
// of weights with a lane for each output, and one 32-bit word of a row's operands.
//
// Integer codes need integer activations. Each group of an input row is rounded to steps of its
// largest size / kLargestValue, so no input is off by more than half a step, and a group's products
// are summed exactly. On SmolLM2-135M, whose activations have outliers, 16 bits add a KL divergence
// under 0.000001, and 8 bits add 0.003. That is too much for 8-bit weights and for checkpoints that
// we promise to run with no loss, but little beside what quantising to 4 bits at load costs. So
// only kInt4Compact takes 8 bits, which multiply twice as fast.

#include "device/cpu/coded_kernel_set.h"
#include "device/cpu/simd.h"

namespace plimsoll::cpu {

// The vector of signed integers with the same lanes.
template <typename Vector>
using Signed = decltype(Vector{} < Vector{});

// How a panel holds its GroupScales.
enum class ScaleKind { kCompact, kWithZero, kFloat, kHalf, kHalfWithOffset };

// For kInt4Compact.
template <typename V>
struct ByteArithmetic {
  using Value = int8_t;
  using Lanes = typename V::Words;

  static constexpr int kCodeBits = 4;
  static constexpr int kUnitBytes = 4;
  static constexpr ScaleKind kScaleKind = ScaleKind::kCompact;
  static constexpr int kSteps = kOctetColumns / 4;
  static constexpr float kLargestValue = 127;
  // Without VNNI, a group is summed in two halves of 16 bits.
  static_assert(group_columns(WeightFormat::kInt4Compact) * 15 * kLargestValue < 2 * 32767);

  PLIMSOLL_INLINE static Lanes weights(const std::byte* units, const std::byte* /*uppers*/,
                                       int step) {
    static constexpr Lanes kMask = Lanes{} + 0x0f0f0f0fU;
    return V::masked(V::load_words(units) >> (step * kCodeBits), kMask);
  }

  PLIMSOLL_INLINE static Lanes add_products(Lanes weights, typename V::Words operand, Lanes sums) {
    return V::add_byte_products(weights, operand, sums);
  }

  PLIMSOLL_INLINE static typename V::Floats total(Lanes sums) {
    return __builtin_convertvector(Signed<Lanes>(V::join_byte_sums(sums)), typename V::Floats);
  }
};

// For the other integer codes.
template <typename V, int kBits, ScaleKind kKind = ScaleKind::kWithZero>
struct ShortArithmetic {
  using Value = int16_t;
  using Lanes = typename V::Words;

  static constexpr int kCodeBits = kBits;
  static constexpr int kUnitBytes = 4;
  static constexpr ScaleKind kScaleKind = kKind;
  static constexpr int kSteps = kOctetColumns / 2;
  static constexpr float kLargestValue = 32767;

  PLIMSOLL_INLINE static Lanes weights(const std::byte* units, const std::byte* uppers, int step) {
    constexpr int kUpperBits = kBits % 4;
    constexpr int kLowerBits = kBits - kUpperBits;
    constexpr int kUnitSteps = 16 / kLowerBits;
    static constexpr Lanes kMask = Lanes{} + ((1U << kLowerBits) - 1) * 0x10001U;
    const Lanes unit = V::load_words(units + step / kUnitSteps * kCodedPanelOutputs * kUnitBytes);
    const Lanes lower = V::masked(unit >> (step % kUnitSteps * kLowerBits), kMask);
    if constexpr (kUpperBits == 0) {
      return lower;
    } else {
      static constexpr Lanes kUpperMask = Lanes{} + ((1U << kBits) - 16) * 0x10001U;
      const Lanes upper = V::template spread_upper_bits<kUpperBits>(uppers);
      const int shift = 4 - step * kUpperBits;
      return lower | V::masked(shift >= 0 ? upper << shift : upper >> -shift, kUpperMask);
    }
  }

  PLIMSOLL_INLINE static Lanes add_products(Lanes weights, typename V::Words operand, Lanes sums) {
    return V::add_short_products(weights, operand, sums);
  }

  PLIMSOLL_INLINE static typename V::Floats total(Lanes sums) {
    return __builtin_convertvector(Signed<Lanes>(sums), typename V::Floats);
  }
};

// FP8 codes meet floats. They are read as fp16, which keeps their subnormals from being slow.
template <typename V>
struct Fp8Arithmetic {
  using Value = float;
  using Lanes = typename V::Floats;

  static constexpr int kCodeBits = 8;
  static constexpr int kUnitBytes = 2;
  static constexpr ScaleKind kScaleKind = ScaleKind::kFloat;
  static constexpr int kSteps = kOctetColumns;
  // The same fields in fp16 stand for this much less.
  static constexpr float kFactor = 256;

  PLIMSOLL_INLINE static Lanes weights(const std::byte* units, const std::byte* /*uppers*/,
                                       int step) {
    using Halves = typename V::Halves;
    static constexpr Halves kMask = Halves{} + 0xbf80;
    Halves pairs;
    std::memcpy(&pairs, units + step / 2 * kCodedPanelOutputs * kUnitBytes, sizeof(pairs));
    if (step % 2 == 0) pairs <<= 8;
    return V::from_fp16(V::masked(Halves(Signed<Halves>(pairs) >> 1), kMask));
  }

  PLIMSOLL_INLINE static Lanes add_products(Lanes weights, typename V::Words operand, Lanes sums) {
    return V::multiply_add(weights, V::as_floats(operand), sums);
  }

  PLIMSOLL_INLINE static Lanes total(Lanes sums) { return sums; }
};

}  // namespace plimsoll::cpu
