#pragma once

// Reading coded weights. Code minus zero is exact in bf16, so a kernel can give the tensor cores
// that, and multiply their sums by the scale in fp32. Formats with half scales are in
// half_span.cuh.

#include <type_traits>

#include "device/cuda/kernel_tools.cuh"
#include "device/gpu_layout.h"

namespace plimsoll::gpu {

inline constexpr int kQuarters = kSpanColumns / kStepColumns;
// A lane's 16 bytes lie beside those of its three neighbours. With 8-bit codes, a span has two such
// runs.
inline constexpr int kSpanRunBytes = kLanesPerRow * sizeof(uint4);

// Where each of a lane's eight columns of a quarter goes in a word of 4-bit codes: a pair is 16
// bits apart.
__device__ inline int nibble_shift(int column) {
  return column / 2 * 4 + column % 2 * 16;
}

// For every thread of a one-dimensional block, once in a kernel.
__device__ inline float block_largest(float magnitude) {
  __shared__ uint32_t warp_largest[kWarpThreads];
  const unsigned lane = threadIdx.x % kWarpThreads;
  // Such floats have the order of their bits.
  const uint32_t bits = __reduce_max_sync(kAllLanes, __float_as_uint(magnitude));
  if (lane == 0) warp_largest[threadIdx.x / kWarpThreads] = bits;
  __syncthreads();
  return __uint_as_float(
      __reduce_max_sync(kAllLanes, lane < blockDim.x / kWarpThreads ? warp_largest[lane] : 0));
}

struct CodedRow {
  __device__ CodedRow(const Matrix& matrix, const CodedLayout& layout, int row, int lane_column)
      : codes(matrix.data + int64_t{row} * layout.row_bytes + lane_column * sizeof(uint4)),
        scales(matrix.data + layout.scales + int64_t{row} * layout.row_scales_bytes) {}

  std::byte* codes;  // the lane's own
  std::byte* scales;
};

// Between 32 and 64, bf16 counts in quarters.
inline constexpr uint32_t kThirtyTwos = 0x42004200U;

// 32 plus the 4-bit codes at bits 2 and 18. The compiler would take two instructions.
__device__ inline __nv_bfloat162 raised_nibbles(uint32_t bits) {
  uint32_t pair;
  asm("lop3.b32 %0, %1, 0x003c003c, %2, 0xea;" : "=r"(pair) : "r"(bits), "n"(kThirtyTwos));
  return as_pair(pair);
}
__device__ inline __nv_bfloat162 raised_zeros(uint32_t zero) {
  return as_pair(zero * 0x10001U + kThirtyTwos);
}

// Code minus zero of two neighbouring 8-bit codes.
template <WeightFormat kFormat>
__device__ uint32_t byte_pair(uint32_t word, int first_byte, uint32_t zero) {
  if constexpr (kFormat == WeightFormat::kFp8Group128) {
    // The same fields in bf16 are too small by 2^120, subnormals included.
    const uint32_t spread = __byte_perm(word, 0, 0x1404 + first_byte * 0x1010);
    const uint32_t small = (spread & 0x80008000U) | ((spread & 0x7f007f00U) >> 4);
    return bits_of(__hmul2(as_pair(small), as_pair(0x7b807b80U)));
  } else {
    // From 2^23 on, a float counts in ones.
    constexpr uint32_t kBase = 0x4b000000U;
    const auto value = [&](int byte) {
      return __float_as_uint(__uint_as_float(__byte_perm(word, kBase, 0x7540 + byte)) -
                             __uint_as_float(kBase | zero));
    };
    return __byte_perm(value(first_byte), value(first_byte + 1), 0x7632);
  }
}

// Eight weights from their centred codes, rounded to bf16.
__device__ inline uint4 scaled(uint4 codes, float scale) {
  const auto pair = [&](uint32_t bits) {
    return narrow_pair(__uint_as_float(bits << 16) * scale,
                       __uint_as_float(bits & 0xffff0000U) * scale);
  };
  return {pair(codes.x), pair(codes.y), pair(codes.z), pair(codes.w)};
}

// The groups of one span of one row, as they are stored.
template <WeightFormat kFormat>
struct alignas(span_groups_bytes(kFormat)) SpanScales {
  static constexpr int kWords = span_groups_bytes(kFormat) / 4;

  __device__ GroupScale group(int quarter) const {
    if constexpr (kFormat == WeightFormat::kInt4Compact) {
      return widen_group_scale(static_cast<uint16_t>(words[quarter / 2] >> (quarter % 2 * 16)));
    } else {
      return {words[quarter % kWords]};
    }
  }

  uint32_t words[kWords];
};

// One lane's share of one span of one row.
template <WeightFormat kFormat>
class CodedSpan {
 public:
  __device__ void load(const CodedRow& row, int span) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const uint4 words = stream_weights(row.codes + (span * kRuns + run) * kSpanRunBytes);
      codes_[4 * run] = words.x;
      codes_[4 * run + 1] = words.y;
      codes_[4 * run + 2] = words.z;
      codes_[4 * run + 3] = words.w;
    }
    scales_ = reinterpret_cast<const Scales*>(row.scales)[span];
  }

  __device__ float scale(int quarter) const { return scales_.group(quarter).scale(kFormat); }

  // Eight columns' code minus zero.
  __device__ uint4 centred(int quarter) const {
    const uint32_t zero = scales_.group(quarter).bits & 0xffU;
    if constexpr (code_bits(kFormat) == 4) {
      const auto pair = [&](uint32_t bits) {
        return bits_of(__hsub2(raised_nibbles(bits), raised_zeros(zero)));
      };
      const uint32_t word = codes_[quarter];
      return {pair(word << 2), pair(word >> 2), pair(word >> 6), pair(word >> 10)};
    } else {
      const uint32_t first = codes_[2 * quarter];
      const uint32_t second = codes_[2 * quarter + 1];
      return {byte_pair<kFormat>(first, 0, zero), byte_pair<kFormat>(first, 2, zero),
              byte_pair<kFormat>(second, 0, zero), byte_pair<kFormat>(second, 2, zero)};
    }
  }

  __device__ uint4 rounded(int quarter) const { return scaled(centred(quarter), scale(quarter)); }

  // Moves the later quarters up by one, for a loop that is not unrolled: registers have no index.
  __device__ void drop_quarter() {
#pragma unroll
    for (int word = 0; word < (kQuarters - 1) * kRuns; ++word) codes_[word] = codes_[word + kRuns];
    uint32_t* const words = scales_.words;
    if constexpr (kFormat == WeightFormat::kInt4Compact) {
      words[0] = (words[0] >> 16) | (words[1] << 16);
      words[1] >>= 16;
    } else {
#pragma unroll
      for (int word = 0; word + 1 < Scales::kWords; ++word) words[word] = words[word + 1];
    }
  }

 private:
  static constexpr int kRuns = code_bits(kFormat) / 4;
  using Scales = SpanScales<kFormat>;

  uint32_t codes_[4 * kRuns];
  Scales scales_;
};

template <WeightFormat kFormat>
using FormatConstant = std::integral_constant<WeightFormat, kFormat>;

// Calls `use` with the FormatConstant of a coded format.
template <typename Use>
void with_coded_format(WeightFormat format, const Use& use) {
  using enum WeightFormat;
  if (format == kInt4Compact) use(FormatConstant<kInt4Compact>());
  if (format == kInt4Group32) use(FormatConstant<kInt4Group32>());
  if (format == kInt4Group128) use(FormatConstant<kInt4Group128>());
  if (format == kInt4Offset) use(FormatConstant<kInt4Offset>());
  if (format == kInt5Offset) use(FormatConstant<kInt5Offset>());
  if (format == kInt6Group16) use(FormatConstant<kInt6Group16>());
  if (format == kInt8Group32) use(FormatConstant<kInt8Group32>());
  if (format == kInt8Group128) use(FormatConstant<kInt8Group128>());
  if (format == kFp8Group128) use(FormatConstant<kFp8Group128>());
}

template <typename Use>
void with_format(WeightFormat format, const Use& use) {
  is_coded(format) ? with_coded_format(format, use)
                   : use(FormatConstant<WeightFormat::kPackedBf16>());
}

}  // namespace plimsoll::gpu
