#pragma once

// The ways to multiply codes. Each takes an octet of columns in kSteps steps. A step has a vector
// of weights with a lane for each output, and one 32-bit word of a row's operands.

#include "device/cpu/coded_kernel_set.h"
#include "device/cpu/simd.h"

namespace plimsoll::cpu {

// The vector of signed integers with the same lanes.
template <typename Vector>
using Signed = decltype(Vector{} < Vector{});

// Integer codes meet activations of 16 bits, and a group's products are summed exactly.
template <typename V, int kBits>
struct ShortArithmetic {
  using Value = int16_t;
  using Lanes = typename V::Words;

  static constexpr int kCodeBits = kBits;
  static constexpr int kUnitBytes = 4;
  static constexpr int kSteps = kOctetColumns / 2;
  static constexpr float kLargestValue = 32767;

  PLIMSOLL_INLINE static Lanes weights(const std::byte* units, int step) {
    constexpr int kUnitSteps = 16 / kBits;
    // Volatile, so that it does not hold a register throughout the loop.
    static constinit const volatile Lanes mask = Lanes{} + ((1U << kBits) - 1) * 0x10001U;
    const Lanes unit = V::load_words(units + step / kUnitSteps * kCodedPanelOutputs * kUnitBytes);
    return (unit >> (step % kUnitSteps * kBits)) & Lanes{mask};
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
  static constexpr int kSteps = kOctetColumns;
  // The same fields in fp16 stand for this much less.
  static constexpr float kFactor = 256;

  PLIMSOLL_INLINE static Lanes weights(const std::byte* units, int step) {
    using Halves = typename V::Halves;
    static constinit const volatile Halves mask = Halves{} + 0xbf80;
    Halves pairs;
    std::memcpy(&pairs, units + step / 2 * kCodedPanelOutputs * kUnitBytes, sizeof(pairs));
    if (step % 2 == 0) pairs <<= 8;
    return V::from_fp16(Halves(Signed<Halves>(pairs) >> 1) & Halves{mask});
  }

  PLIMSOLL_INLINE static Lanes add_products(Lanes weights, typename V::Words operand, Lanes sums) {
    return V::multiply_add(weights, V::as_floats(operand), sums);
  }

  PLIMSOLL_INLINE static Lanes total(Lanes sums) { return sums; }
};

}  // namespace plimsoll::cpu
