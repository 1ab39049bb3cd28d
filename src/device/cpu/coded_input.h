#pragma once

#include "device/cpu/coded_arithmetic.h"

namespace plimsoll::cpu {

// Turns one row of a product's input into operands: normalised, in the weights' order of columns,
// and for integer codes rounded to steps of each group's own.
template <typename V, typename Arithmetic>
class CodedInput {
 public:
  static void prepare_row(const LinearOp& op, int row, std::byte* operands) {
    const int columns = op.weight.columns;
    const Bf16* const input = op.input + int64_t{row} * columns;
    const Bf16* const norm_weight = op.norm.weight;
    const float scale = norm_weight ? V::inverse_rms(input, columns, op.norm.epsilon) : 1;
    const int32_t* const order = column_order(op.weight);
    const int group_size = group_columns(op.weight.format);
    for (int first = 0; first < columns; first += group_size) {
      const int count = std::min(columns - first, group_size);
      const int vector_count = ceil_div(count, V::kLanes);
      Floats values[kLargestGroup / V::kLanes];
      for (int i = 0; i < vector_count; ++i) {
        const int column = first + i * V::kLanes;
        values[i] = load(input, order, column, columns - column);
        if (!norm_weight) continue;
        const Floats weights = op.norm.offset + load(norm_weight, order, column, columns - column);
        values[i] = values[i] * scale * weights;
      }
      // Narrow vectors may leave half of an octet.
      if (vector_count * V::kLanes % kOctetColumns != 0) values[vector_count] = Floats{};
      const int64_t slice = first / kSliceColumns;
      store_group(values, ceil_div(round_up(count, kOctetColumns), V::kLanes),
                  reinterpret_cast<Operands*>(operands)[slice * op.rows + row],
                  first % kSliceColumns, first % kSliceColumns / group_size);
    }
    if constexpr (std::is_same_v<Value, float>) {
      if (op.weight.rounds_inputs) round_to_fp8(op, reinterpret_cast<Operands*>(operands) + row);
    }
  }

 private:
  using Floats = typename V::Floats;
  using Value = typename Arithmetic::Value;
  using Operands = CodedOperands<Value>;

  static constexpr int kLargestGroup = 128;

  PLIMSOLL_INLINE static Floats load(const Bf16* row, const int32_t* order, int column, int count) {
    if (!order) return V::load(row + column, count);
    Bf16 gathered[V::kLanes] = {};
    for (int i = 0; i < count && i < V::kLanes; ++i) gathered[i] = row[order[column + i]];
    return V::load(gathered);
  }

  // It gains nothing here, but loses what a GPU's FP8 products lose.
  static void round_to_fp8(const LinearOp& op, Operands* slices) {
    const int columns = op.weight.columns;
    const auto slice_of = [&](int column) -> Operands& {
      return slices[int64_t{column / kSliceColumns} * op.rows];
    };
    Floats sizes{};
    for (int column = 0; column < columns; column += V::kLanes) {
      const Floats values = V::load(slice_of(column).values + column % kSliceColumns);
      sizes = V::larger(V::larger(values, -values), sizes);
    }
    const float scale =
        fit_range_of_group(op.weight.format, 0, V::largest_lane(sizes)).scale(op.weight.format);
    for (int column = 0; column < columns; column += V::kLanes) {
      float* const values = slice_of(column).values + column % kSliceColumns;
      V::store(values, nearest_fp8(V::load(values) / scale));
      slice_of(column).steps[column % kSliceColumns / kLargestGroup] = Arithmetic::kFactor * scale;
    }
  }

  // As to_fp8(), for values that pass 448 by no more than a rounding error. NaN stays NaN.
  PLIMSOLL_INLINE static Floats nearest_fp8(Floats values) {
    const Floats power = V::as_floats(V::as_words(values) & 0x7f800000U);
    // Floats near this are as far apart as the codes near the value.
    const Floats rounder = V::larger(power, V::splat(0x1p-6F)) * 0x1.8p20F;
    return values + rounder - rounder;
  }

  // In a short chain, so only for what is exact in any order.
  template <typename Vector, typename Join>
  PLIMSOLL_INLINE static auto fold_lanes(Vector lanes, Join join) {
    using Lane = std::remove_cvref_t<decltype(lanes[0])>;
    using Quad [[gnu::vector_size(4 * sizeof(Lane))]] = Lane;
    Quad quads[V::kLanes / 4];
    std::memcpy(quads, &lanes, sizeof(lanes));
    PLIMSOLL_UNROLL
    for (int i = V::kLanes / 4 - 1; i > 0; --i) quads[i / 2] = join(quads[i / 2], quads[i]);
    return Lane{join(join(quads[0][0], quads[0][2]), join(quads[0][1], quads[0][3]))};
  }

  PLIMSOLL_INLINE static void store_values(Value* to, typename V::Words words) {
    if constexpr (sizeof(Value) == 1) {
      V::store_low_bytes(to, words);
    } else {
      const auto shorts = __builtin_convertvector(words, typename V::Halves);
      std::memcpy(to, &shorts, sizeof(shorts));
    }
  }

  PLIMSOLL_INLINE static void store_group(const Floats* values, int vector_count, Operands& to,
                                          int column, int group) {
    if constexpr (std::is_same_v<Value, float>) {
      std::memcpy(to.values + column, values, vector_count * sizeof(Floats));
      to.steps[group] = Arithmetic::kFactor;
    } else {
      using Words = typename V::Words;
      // As integers, NaN is the largest size, and so it reaches the sums through the step.
      Signed<Words> sizes{};
      for (int i = 0; i < vector_count; ++i) {
        const auto some = Signed<Words>(V::as_words(values[i]) & 0x7fffffffU);
        sizes = sizes > some ? sizes : some;
      }
      const auto largest = __builtin_bit_cast(
          float, fold_lanes(sizes, [](auto a, auto b) { return a > b ? a : b; }));
      const float inverse_step = Arithmetic::kLargestValue / std::max(largest, 0x1p-100F);
      // Adding this rounds to an integer, and leaves it in the low bits.
      constexpr float kRounder = 0x1.8p23F;
      Floats sums{};
      for (int i = 0; i < vector_count; ++i) {
        const Floats rounded = values[i] * inverse_step + kRounder;
        sums += rounded - kRounder;
        store_values(to.values + column + i * V::kLanes, V::as_words(rounded));
      }
      to.steps[group] = largest / Arithmetic::kLargestValue;
      constexpr bool kCountsQuarters =
          Arithmetic::kCodeBits == 4 && Arithmetic::kScaleKind != ScaleKind::kHalfWithOffset;
      to.sums[group] =
          fold_lanes(sums, [](auto a, auto b) { return a + b; }) * (kCountsQuarters ? -0.25F : -1);
    }
  }
};

}  // namespace plimsoll::cpu
