#pragma once

// Reading the formats with half scales. An offset, or a scale that changes within a quarter, cannot
// be applied to a tensor core's sums, so weights are decoded in fp32 and rounded to bf16.

#include <cuda_fp16.h>

#include "device/cuda/coded_span.cuh"

namespace plimsoll::gpu {

// A lane's upper bits of a span take a word, or two if a code has 6 bits. Those of a column lie
// within the place of its nibble, from this bit on.
constexpr int upper_word(WeightFormat format, int quarter) {
  return quarter * upper_code_bits(format) / 4;
}
constexpr int upper_shift(WeightFormat format, int quarter) {
  return quarter * upper_code_bits(format) % 4;
}
// The four lanes' words are neighbours.
constexpr int upper_offset_bytes(WeightFormat format, int word, int lane_column) {
  return span_groups_bytes(format) + (word * kLanesPerRow + lane_column) * int{sizeof(uint32_t)};
}
// Of a code in a byte.
constexpr uint32_t upper_mask(WeightFormat format) {
  return (1U << code_bits(format)) - 16;
}

// A lane's eight codes of a quarter. Pairs 0 and 2 are in x and pairs 1 and 3 in y, with the first
// in the even bytes. `uppers` starts at the quarter's upper_shift().
template <WeightFormat kFormat>
__device__ uint2 codes_as_bytes(uint32_t nibbles, uint32_t uppers) {
  constexpr uint32_t kLower = 0x0f0f0f0fU;
  constexpr uint32_t kUpper = upper_mask(kFormat) * 0x01010101U;
  return {(nibbles & kLower) | ((uppers << 4) & kUpper),
          ((nibbles >> 4) & kLower) | (uppers & kUpper)};
}

// Between 128 and 256, the third byte of a float counts in ones.
inline constexpr uint32_t kRaisedZeroBits = 0x43000000U;

template <WeightFormat kFormat>
class HalfGroup {
 public:
  // A word of scales has a quarter's. `piece` says which eight of its columns are meant.
  __device__ HalfGroup(uint32_t word, int piece) {
    const __half2 halves = *reinterpret_cast<const __half2*>(&word);
    if constexpr (has_offsets(kFormat)) {
      scale_ = __low2float(halves);
      shift_ = fmaf(-128, scale_, -__high2float(halves));
    } else {
      scale_ = piece < 2 ? __low2float(halves) : __high2float(halves);
      shift_ = -(128 + kInt6Zero) * scale_;
    }
  }

  // From the bits of two floats that are 128 plus a code.
  __device__ uint32_t weights(uint32_t first, uint32_t second) const {
    return narrow_pair(fmaf(__uint_as_float(first), scale_, shift_),
                       fmaf(__uint_as_float(second), scale_, shift_));
  }

 private:
  float scale_;
  float shift_;
};

// One lane's share of one span of one row.
template <WeightFormat kFormat>
class HalfSpan {
 public:
  __device__ void load(const CodedRow& row, int span) {
    const uint4 codes = stream_weights(row.codes + span * kSpanRunBytes);
    const std::byte* const scales = row.scales + span * span_scales_bytes(kFormat);
    const uint4 groups = load_words(scales);
    quarters_[0] = {codes.x, groups.x};
    quarters_[1] = {codes.y, groups.y};
    quarters_[2] = {codes.z, groups.z};
    quarters_[3] = {codes.w, groups.w};
#pragma unroll
    for (int word = 0; word < upper_code_bits(kFormat); ++word) {
      uppers_[word] = *reinterpret_cast<const uint32_t*>(
          scales + upper_offset_bytes(kFormat, word, Lane().column));
    }
  }

  // Eight columns' weights.
  __device__ uint4 rounded(int quarter) const {
    const HalfGroup<kFormat> group(quarters_[quarter].scales, Lane().column);
    const uint2 bytes =
        codes_as_bytes<kFormat>(quarters_[quarter].nibbles, uppers_[upper_word(kFormat, quarter)] >>
                                                                upper_shift(kFormat, quarter));
    const auto pair = [&](uint32_t word, int first_byte) {
      return group.weights(__byte_perm(word, kRaisedZeroBits, 0x7044 + first_byte * 0x100),
                           __byte_perm(word, kRaisedZeroBits, 0x7244 + first_byte * 0x100));
    };
    return {pair(bytes.x, 0), pair(bytes.y, 0), pair(bytes.x, 1), pair(bytes.y, 1)};
  }

  // As CodedSpan's.
  __device__ void drop_quarter() {
#pragma unroll
    for (int at = 0; at + 1 < kQuarters; ++at) quarters_[at] = quarters_[at + 1];
    if constexpr (upper_code_bits(kFormat) == 2) {
      uppers_[0] = ((uppers_[0] >> 2) & 0x33333333U) | ((uppers_[1] << 2) & 0xccccccccU);
      uppers_[1] >>= 2;
    } else {
      uppers_[0] >>= 1;
    }
  }

 private:
  struct Quarter {
    uint32_t nibbles;
    uint32_t scales;
  };

  Quarter quarters_[kQuarters];
  uint32_t uppers_[2] = {};
};

template <WeightFormat kFormat>
using SpanOf = std::conditional_t<has_half_scales(kFormat), HalfSpan<kFormat>, CodedSpan<kFormat>>;

}  // namespace plimsoll::gpu
