#pragma once

// Vector arithmetic for kernel bodies. See kernel_set.h for what they may include.

#include "device/cpu/kernel_set.h"

#define PLIMSOLL_INLINE [[gnu::always_inline]] inline
#define PLIMSOLL_UNROLL _Pragma("GCC unroll 24")

namespace plimsoll::cpu {

struct Vectors128 {
  using Floats = float __attribute__((vector_size(16)));
  using Words = uint32_t __attribute__((vector_size(16)));
  using Halves = uint16_t __attribute__((vector_size(8)));
};

struct Vectors256 {
  using Floats = float __attribute__((vector_size(32)));
  using Words = uint32_t __attribute__((vector_size(32)));
  using Halves = uint16_t __attribute__((vector_size(16)));
};

struct Vectors512 {
  using Floats = float __attribute__((vector_size(64)));
  using Words = uint32_t __attribute__((vector_size(64)));
  using Halves = uint16_t __attribute__((vector_size(32)));
};

// `Isa` has one of the sets of types above, kRegisters, multiply_add(), and its Operand: float, or
// Bf16 if it also has add_pair_products().
template <typename Isa>
struct Simd : Isa {
  using Floats = typename Isa::Floats;
  using Words = typename Isa::Words;
  using Halves = typename Isa::Halves;

  static constexpr int kLanes = sizeof(Floats) / 4;
  static constexpr bool kMultipliesPairs = std::is_same_v<typename Isa::Operand, Bf16>;

  PLIMSOLL_INLINE static Floats splat(float value) { return value - Floats{}; }
  PLIMSOLL_INLINE static Floats as_floats(Words words) { return __builtin_bit_cast(Floats, words); }
  PLIMSOLL_INLINE static Words as_words(Floats floats) { return __builtin_bit_cast(Words, floats); }
  PLIMSOLL_INLINE static Floats larger(Floats a, Floats b) { return a > b ? a : b; }

  PLIMSOLL_INLINE static Words load_words(const void* from) {
    Words words;
    std::memcpy(&words, from, sizeof(words));
    return words;
  }

  // These touch only the first `count` elements, if that is under kLanes.
  PLIMSOLL_INLINE static Floats load(const float* from, int count = kLanes, float filler = 0) {
    if (count >= kLanes) return as_floats(load_words(from));
    Floats values = splat(filler);
    std::memcpy(&values, from, count * sizeof(float));
    return values;
  }

  PLIMSOLL_INLINE static Floats load(const Bf16* from, int count = kLanes) {
    return as_floats(__builtin_convertvector(load_halves(from, count), Words) << 16);
  }

  PLIMSOLL_INLINE static void store(float* to, Floats values, int count = kLanes) {
    store_lanes(to, values, count);
  }

  // Rounds as to_bf16() does.
  PLIMSOLL_INLINE static void store(Bf16* to, Floats values, int count = kLanes) {
    const Words bits = as_words(values);
    const Words rounded = is_nan(values) ? bits | 0x400000U : bits + 0x7fffU + ((bits >> 16) & 1U);
    store_lanes(to, __builtin_convertvector(rounded >> 16, Halves), count);
  }

  PLIMSOLL_INLINE static auto is_nan(Floats values) {
    return values != values;  // NOLINT(misc-redundant-expression)
  }

  PLIMSOLL_INLINE static float sum_of_lanes(Floats values) {
    float sum = 0;
    PLIMSOLL_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) sum += values[lane];
    return sum;
  }

  PLIMSOLL_INLINE static float largest_lane(Floats values) {
    using Quad = Vectors128::Floats;
    Quad quads[kLanes / 4];
    std::memcpy(quads, &values, sizeof(values));
    Quad best = quads[0];
    PLIMSOLL_UNROLL
    for (int quad = 1; quad < kLanes / 4; ++quad) best = best > quads[quad] ? best : quads[quad];
    const float low = best[0] > best[1] ? best[0] : best[1];
    const float high = best[2] > best[3] ? best[2] : best[3];
    return low > high ? low : high;
  }

  // For x <= 0, to 4 parts in a million. Exactly 1 at 0, and exactly 0 under -80, well before the
  // slow denormals. NaN stays NaN.
  PLIMSOLL_INLINE static Floats exp(Floats x) {
    // Adding this rounds to an integer, and leaves it in the low bits with the exponent's bias.
    constexpr float kRounder = 0x1.8p23F + 127;
    const Floats biased = Isa::multiply_add(x, splat(1.44269504F), splat(kRounder));
    const Floats rest = Isa::multiply_add(biased - kRounder, splat(-0.693147181F), x);
    Floats series = Isa::multiply_add(rest, splat(1.0F / 120), splat(1.0F / 24));
    series = Isa::multiply_add(series, rest, splat(1.0F / 6));
    series = Isa::multiply_add(series, rest, splat(0.5F));
    series = Isa::multiply_add(series, rest, splat(1));
    series = Isa::multiply_add(series, rest, splat(1));
    return x < -80.0F ? Floats{} : series * as_floats(as_words(biased) << 23);
  }

  PLIMSOLL_INLINE static Floats silu(Floats x) {
    const Floats decay = exp(as_floats(as_words(x) | 0x80000000U));
    return (x < 0.0F ? x * decay : x) / (1.0F + decay);
  }

  static float inverse_rms(const Bf16* input, int count, float epsilon) {
    Floats squares{};
    for (int i = 0; i < count; i += kLanes) {
      const Floats values = load(input + i, count - i);
      squares = Isa::multiply_add(values, values, squares);
    }
    return 1 / std::sqrt(sum_of_lanes(squares) / static_cast<float>(count) + epsilon);
  }

 private:
  PLIMSOLL_INLINE static Halves load_halves(const Bf16* from, int count) {
    if (count >= kLanes) {
      Halves whole;
      std::memcpy(&whole, from, sizeof(whole));
      return whole;
    }
    Halves part{};
    std::memcpy(&part, from, count * sizeof(Bf16));
    return part;
  }

  template <typename Element, typename Vector>
  PLIMSOLL_INLINE static void store_lanes(Element* to, Vector values, int count) {
    if (count >= kLanes) {
      std::memcpy(to, &values, sizeof(values));
    } else {
      const Vector part = values;  // a copy, so that the usual case stays in a register
      std::memcpy(to, &part, count * sizeof(Element));
    }
  }
};

}  // namespace plimsoll::cpu
