#pragma once

#include "device/compact_search.h"
#include "device/cpu/coded_arithmetic.h"

namespace plimsoll::cpu {

// Gives the bits of quantise_math.h, a vector at a time.
template <typename V>
class QuantiseKernel {
 public:
  static void quantise_row(const Matrix& matrix, int row, const Bf16* weights) {
    const WeightFormat format = matrix.format;
    const int group_size = group_columns(format);
    const GroupScale row_scale =
        matrix.rounds_inputs ? fit_extremes(format, weights, matrix.columns) : GroupScale{};
    for (int first = 0; first < matrix.columns; first += kRunColumns) {
      const int count = std::min(matrix.columns - first, int{kRunColumns});
      const Bf16* run = weights + first;
      Bf16 padded[kRunColumns];
      if (count < kRunColumns) {
        std::fill(std::copy_n(run, count, padded), std::end(padded), Bf16{0});
        run = padded;
      }
      GroupScale scales[V::kLanes];
      uint8_t codes[kRunColumns];
      if (format == WeightFormat::kInt4Compact) search(run, scales);
      for (int group = 0, column = 0; column < count; ++group, column += group_size) {
        if (format != WeightFormat::kInt4Compact) {
          scales[group] =
              matrix.rounds_inputs ? row_scale : fit_extremes(format, run + column, group_size);
        }
        encode(format, run + column, scales[group], codes + column);
      }
      store_coded_run(matrix, row, first, count, scales, codes);
    }
  }

 private:
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  using Search = CompactSearch<V>;

  static constexpr int kRunColumns = V::kLanes * kCompactGroupColumns;
  static_assert(kRunColumns % group_columns(WeightFormat::kInt8Group128) == 0);

  [[gnu::flatten]] static void search(const Bf16* run, GroupScale* scales) {
    Floats values[kCompactGroupColumns];
    for (int column = 0; column < kCompactGroupColumns; column += 2) {
      Words pairs{};
      PLIMSOLL_UNROLL
      for (int lane = 0; lane < V::kLanes; ++lane) {
        uint32_t pair = 0;
        std::memcpy(&pair, run + lane * kCompactGroupColumns + column, sizeof(pair));
        pairs[lane] = pair;
      }
      values[column] = V::as_floats(pairs << 16);
      values[column + 1] = V::as_floats(pairs & 0xffff0000U);
    }
    const typename Search::Fit best = Search::fit(values);
    for (int lane = 0; lane < V::kLanes; ++lane) {
      scales[lane] = GroupScale::of(WeightFormat::kInt4Compact, best.scale[lane], best.zero[lane]);
    }
  }

  PLIMSOLL_INLINE static Floats load(const Bf16* from) {
    typename V::Halves halves;
    std::memcpy(&halves, from, sizeof(halves));
    return V::as_floats(V::widen(halves) << 16);
  }

  static GroupScale fit_extremes(WeightFormat format, const Bf16* group, int count) {
    Floats below{};
    Floats above{};
    for (int i = 0; i < count; i += V::kLanes) {
      const Floats values = count - i < V::kLanes ? V::load(group + i, count - i) : load(group + i);
      below = V::larger(-values, below);
      above = V::larger(values, above);
    }
    return fit_range_of_group(format, -V::largest_lane(below), V::largest_lane(above));
  }

  [[gnu::flatten]] static void encode(WeightFormat format, const Bf16* group, GroupScale scale,
                                      uint8_t* codes) {
    const auto largest_code = static_cast<float>((1 << code_bits(format)) - 1);
    for (int i = 0; i < group_columns(format); i += V::kLanes) {
      const Floats steps = load(group + i) / scale.scale(format) + scale.zero(format);
      // From 2^23 on, a float counts in ones.
      V::store_low_bytes(codes + i,
                         format == WeightFormat::kFp8Group128
                             ? fp8_codes(steps)
                             : V::as_words(Search::nearest_code(steps, largest_code) + 0x1p23F));
    }
  }

  // As to_fp8().
  PLIMSOLL_INLINE static Words fp8_codes(Floats values) {
    const Floats unbounded = V::as_floats(V::as_words(values) & 0x7fffffffU);
    const Floats size = unbounded < kLargestFp8 ? unbounded : V::splat(kLargestFp8);
    const Words bits = V::as_words(size) - (120U << 23);
    const Words normal = (bits + 0x7ffffU + ((bits >> 20) & 1U)) >> 20;
    const Words sign = (V::as_words(values) >> 24) & 0x80U;
    return sign | (size < 0x1p-6F ? V::as_words(size + 0x1p14F) : normal);
  }
};

}  // namespace plimsoll::cpu
