#pragma once

#include "device/cpu/simd.h"

namespace plimsoll::cpu {

// A strip is the outputs that one pass covers: four vectors, which keeps even one row's sums from
// waiting for each other.
inline constexpr int kStripVectors = 4;

// A whole strip if its sums and weights fit in registers, or else half of one.
template <typename V>
constexpr int tile_vectors(int rows) {
  return (rows + 1) * kStripVectors + 2 <= V::kRegisters ? kStripVectors : kStripVectors / 2;
}

// What to fetch while multiplying: it starts at an offset from each panel, and moves on by a step
// for each line that is multiplied.
struct Lookahead {
  int64_t offset_bytes;
  int64_t step_bytes;
};

// Sums for kRows rows and kVectors vectors of outputs, held in registers.
template <typename V, int kRows, int kVectors>
struct Tile {
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  using Operand = typename V::Operand;

  static constexpr int kOutputs = kVectors * V::kLanes;
  static constexpr int kPanels = ceil_div(kOutputs, kPanelOutputs);

  Floats sums[kRows][kVectors];

  PLIMSOLL_INLINE void clear() {
    PLIMSOLL_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = Floats{};
  }

  PLIMSOLL_INLINE void load(const float* from, int64_t row_stride) {
    PLIMSOLL_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int row = i / kVectors;
      const int vector = i % kVectors;
      sums[row][vector] = V::load(from + row * row_stride + vector * V::kLanes);
    }
  }

  PLIMSOLL_INLINE void store(float* to, int64_t row_stride) const {
    PLIMSOLL_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int row = i / kVectors;
      const int vector = i % kVectors;
      V::store(to + row * row_stride + vector * V::kLanes, sums[row][vector]);
    }
  }

  PLIMSOLL_INLINE void scale_rows(const float* factors) {
    PLIMSOLL_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      sums[i / kVectors][i % kVectors] *= factors[i / kVectors];
    }
  }

  // Adds the products of `line_count` lines of the panels with twice as many columns of operands.
  PLIMSOLL_INLINE void accumulate(const Operand* operands, const Bf16* const (&panels)[kPanels],
                                  int line_count, Lookahead ahead) {
    const int64_t end = int64_t{line_count} * kLineElements;
    for (int64_t line = 0; line < end; line += kLineElements, operands += 2) {
      PLIMSOLL_UNROLL
      for (int panel = 0; panel < kPanels; ++panel) {
        __builtin_prefetch(reinterpret_cast<const char*>(panels[panel]) + ahead.offset_bytes, 0, 2);
      }
      ahead.offset_bytes += ahead.step_bytes;
      if constexpr (V::kMultipliesPairs) {
        add_both_columns(operands, panels, line);
      } else {
        add_column<0>(operands, panels, line);
        asm volatile("" ::: "memory");  // reading the line again saves registers
        add_column<1>(operands, panels, line);
      }
    }
  }

 private:
  PLIMSOLL_INLINE static Words pairs(const Bf16* const (&panels)[kPanels], int64_t line,
                                     int vector) {
    const int output = vector * V::kLanes;
    return V::load_words(panels[output / kPanelOutputs] + line + output % kPanelOutputs * 2);
  }

  template <int kColumn>
  PLIMSOLL_INLINE void add_column(const Operand* operands, const Bf16* const (&panels)[kPanels],
                                  int64_t line) {
    // Volatile, so that it does not hold a register throughout the loop.
    static constinit const volatile Words upper_halves = Words{} + 0xffff0000U;
    const Words mask = kColumn == 0 ? Words{} : Words{upper_halves};
    Floats weights[kVectors];
    PLIMSOLL_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) {
      const Words both = pairs(panels, line, vector);
      weights[vector] = V::as_floats(kColumn == 0 ? both << 16 : both & mask);
    }
    PLIMSOLL_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Floats operand = V::splat(operands[row * kSliceColumns + kColumn]);
      PLIMSOLL_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) {
        sums[row][vector] = V::multiply_add(weights[vector], operand, sums[row][vector]);
      }
    }
  }

  PLIMSOLL_INLINE void add_both_columns(const Operand* operands,
                                        const Bf16* const (&panels)[kPanels], int64_t line) {
    Words weights[kVectors];
    PLIMSOLL_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) weights[vector] = pairs(panels, line, vector);
    PLIMSOLL_UNROLL
    for (int row = 0; row < kRows; ++row) {
      uint32_t pair = 0;
      std::memcpy(&pair, operands + row * kSliceColumns, sizeof(pair));
      const Words operand = Words{} + pair;
      PLIMSOLL_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) {
        sums[row][vector] = V::add_pair_products(weights[vector], operand, sums[row][vector]);
      }
    }
  }
};

}  // namespace plimsoll::cpu
