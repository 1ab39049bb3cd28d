#pragma once

// 128 bytes of each of a band's rows in shared memory, and their product with one token.
//
// Decoding would take longer than reading, so codes go to the tensor cores nearly as they are: the
// bits of an integer below 256, read as bf16, are that integer times 2^-133. The input is scaled up
// to make up for it, and zero points come off afterwards, times the sum of their group's inputs.
//
// One token leaves seven of the tensor core's eight columns free. They get the other quarters of
// the span, so each of a row's four lanes ends up with the sum of one quarter, and needs one scale.
// With groups of 16, each of the eight gets half a quarter.

#include "device/cuda/half_span.cuh"
#include "device/cuda/product_tools.cuh"

namespace plimsoll::gpu {

inline constexpr int kStageRuns = 2;
inline constexpr int kStageRowVectors = kStageRuns * kLanesPerRow;

inline constexpr int kStageRowBytes = kStageRowVectors * sizeof(uint4);

class StageVectors {
 public:
  // Odd rows swap their runs, which keeps two rows' loads on different banks.
  __device__ uint4& vector(int row, int index) {
    return vectors_[row][index ^ (row % 2 * kLanesPerRow)];
  }

 protected:
  // This lane's share of its low (0) or high (1) row.
  __device__ uint4 run(int half, int index) {
    const Lane lane;
    return (
        &vector(lane.row, index * kLanesPerRow + lane.column))[half * kTileRows * kStageRowVectors];
  }

 private:
  uint4 vectors_[kBandRows][kStageRowVectors];
};

template <WeightFormat kFormat>
class OneRowStage : public StageVectors {
 public:
  static constexpr int kSpans = 8 / lower_code_bits(kFormat);
  static constexpr int kColumns = kSpans * kSpanColumns;
  static constexpr int kRowScalesBytes = kSpans * span_scales_bytes(kFormat);
  static constexpr int kSumColumns = std::min(group_columns(kFormat), int{kStepColumns});

  // Eight columns of the input. All lanes of a warp call this together.
  __device__ static void put_input(const uint32_t (&pairs)[4], int column, Bf16* input,
                                   float* input_sums) {
    float sum = 0;
    uint32_t scaled[4];
#pragma unroll
    for (int at = 0; at < 4; ++at) {
      const float2 values = __bfloat1622float2(as_pair(pairs[at]));
      sum += values.x + values.y;
      // The codes of these stay in the upper half of their byte.
      const bool meets_sixteens = code_bits(kFormat) == 4 && at % 2 == 1;
      scaled[at] =
          bits_of(__hmul2(as_pair(pairs[at]),
                          __float2bfloat162_rn(meets_sixteens ? kInputScale / 16 : kInputScale)));
    }
    *reinterpret_cast<uint4*>(input + column) = {scaled[0], scaled[1], scaled[2], scaled[3]};
    sum = warp_sum<kSumColumns / kVectorValues>(sum);
    if (column % kSumColumns == 0) input_sums[column / kSumColumns] = sum / kSumsScale;
  }

  __device__ void multiply_into(float (&sums)[4], int first_column, const Bf16* input,
                                const float* input_sums) {
    const Lane lane;
#pragma unroll
    for (int span = 0; span < kSpans; ++span) {
      const int column = first_column + span * kSpanColumns;
      uint4 inputs =
          load_words(input + column + lane.row / 2 * kStepColumns + lane.column * kVectorValues);
      if (kQuarterSums == 2 && lane.column / 2 != lane.row % 2) inputs = {};
      float own[4] = {};
#pragma unroll
      for (int quarter = 0; quarter < kQuarters; ++quarter) {
        float products[4] = {};
        multiply_add(products, codes(0, span, quarter), codes(1, span, quarter), inputs);
#pragma unroll
        for (int at = 0; at < 4; ++at) {
          if (quarter == 0 || quarter == lane.column) own[at] = products[at];
        }
      }
      const float* const own_input_sums =
          input_sums + first_column / kSumColumns + (span * kQuarters + lane.column) * kQuarterSums;
#pragma unroll
      for (int half = 0; half < 2; ++half)
        sums[half] =
            add_quarter(sums[half], &own[2 * half], own_input_sums, span_scales(half, span));
    }
  }

  // Of the lane's low and high rows.
  __device__ static float2 totals(const float (&sums)[4]) {
    return {warp_sum<kLanesPerRow>(sums[0]) * kSumsScale,
            warp_sum<kLanesPerRow>(sums[1]) * kSumsScale};
  }

  std::byte scales[kBandRows * kRowScalesBytes];

 private:
  static constexpr bool kIsFp8 = kFormat == WeightFormat::kFp8Group128;
  static constexpr int kQuarterSums = kStepColumns / kSumColumns;
  static constexpr float kInputScale = 0x1p72F;
  // FP8's fields, moved into those of bf16, are too small by 2^120.
  static constexpr float kSumsScale = kIsFp8 ? 0x1p48F : 0x1p61F;

  __device__ static uint32_t byte_pair(uint32_t word, int first_byte) {
    if constexpr (!kIsFp8) return __byte_perm(word, 0, 0x4140 + first_byte * 0x0101);
    const uint32_t spread = __byte_perm(word, 0, 0x1404 + first_byte * 0x1010);
    return (spread & 0x80008000U) | ((spread & 0x7f007f00U) >> 4);
  }

  __device__ uint4 codes(int half, int span, int quarter) {
    if constexpr (lower_code_bits(kFormat) == 4) {
      const uint4 words = run(half, span);
      const uint32_t word = quarter == 0   ? words.x
                            : quarter == 1 ? words.y
                            : quarter == 2 ? words.z
                                           : words.w;
      if constexpr (upper_code_bits(kFormat) > 0) {
        const uint32_t uppers = *reinterpret_cast<const uint32_t*>(
            span_scales(half, span) +
            upper_offset_bytes(kFormat, upper_word(kFormat, quarter), Lane().column));
        const uint2 bytes = codes_as_bytes<kFormat>(word, uppers >> upper_shift(kFormat, quarter));
        return {__byte_perm(bytes.x, 0, 0x4240), __byte_perm(bytes.y, 0, 0x4240),
                __byte_perm(bytes.x, 0, 0x4341), __byte_perm(bytes.y, 0, 0x4341)};
      } else {
        constexpr uint32_t kOnes = 0x000f000fU;
        constexpr uint32_t kSixteens = 0x00f000f0U;
        return {word & kOnes, word & kSixteens, (word >> 8) & kOnes, (word >> 8) & kSixteens};
      }
    } else {
      const uint4 words = run(half, quarter / 2);
      const uint32_t first = quarter % 2 == 0 ? words.x : words.z;
      const uint32_t second = quarter % 2 == 0 ? words.y : words.w;
      return {byte_pair(first, 0), byte_pair(first, 2), byte_pair(second, 0), byte_pair(second, 2)};
    }
  }

  __device__ const std::byte* span_scales(int half, int span) const {
    return scales + ((Lane().row + half * kTileRows) * kSpans + span) * span_scales_bytes(kFormat);
  }

  // `products` and `input_sums` have kQuarterSums values of this lane's quarter.
  __device__ static float add_quarter(float sum, const float* products, const float* input_sums,
                                      const std::byte* scales) {
    const int quarter = Lane().column;
    if constexpr (has_half_scales(kFormat)) {
      const float2 halves = __half22float2(reinterpret_cast<const __half2*>(scales)[quarter]);
      if constexpr (has_offsets(kFormat)) {
        return sum + fmaf(products[0], halves.x, -halves.y * input_sums[0]);
      } else {
        sum = fmaf(fmaf(-kInt6Zero, input_sums[0], products[0]), halves.x, sum);
        return fmaf(fmaf(-kInt6Zero, input_sums[1], products[1]), halves.y, sum);
      }
    } else {
      const int index = quarter / (group_columns(kFormat) / kStepColumns);
      const GroupScale group =
          kFormat == WeightFormat::kInt4Compact
              ? widen_group_scale(reinterpret_cast<const uint16_t*>(scales)[index])
              : reinterpret_cast<const GroupScale*>(scales)[index];
      return fmaf(fmaf(-group.zero(kFormat), input_sums[0], products[0]), group.scale(kFormat),
                  sum);
    }
  }
};

template <>
class OneRowStage<WeightFormat::kPackedBf16> : public StageVectors {
 public:
  static constexpr int kColumns = kStageRuns * kStepColumns;
  static constexpr int kRowScalesBytes = 0;
  static constexpr int kSumColumns = kStepColumns;

  __device__ static void put_input(const uint32_t (&pairs)[4], int column, Bf16* input,
                                   float* /*input_sums*/) {
    *reinterpret_cast<uint4*>(input + column) = {pairs[0], pairs[1], pairs[2], pairs[3]};
  }

  __device__ void multiply_into(float (&sums)[4], int first_column, const Bf16* input,
                                const float* /*input_sums*/) {
#pragma unroll
    for (int index = 0; index < kStageRuns; ++index) {
      multiply_add(
          sums, run(0, index), run(1, index),
          load_words(input + first_column + index * kStepColumns + Lane().column * kVectorValues));
    }
  }

  __device__ static float2 totals(const float (&sums)[4]) { return {sums[0], sums[2]}; }
};

}  // namespace plimsoll::gpu
