// Hopper's product kernel for coded weights. They are decoded in registers, and rounded to bf16,
// while the tensor cores work on the columns before them.

#include "device/cuda/half_span.cuh"
#include "device/cuda/hopper_kernel.cuh"

namespace plimsoll::gpu {
namespace {

// Turns pairs of one group's codes into weights, with a single rounding.
template <WeightFormat kFormat>
class GroupDecoder {
 public:
  __device__ GroupDecoder(const SpanScales<kFormat>& scales, int quarter) {
    if constexpr (kFormat == WeightFormat::kInt4Compact) {
      // widen_group_scale() for two groups at once. Such a scale is a bf16 already.
      const uint32_t word = scales.words[quarter / 2];
      const auto own = [&](uint32_t both) {
        return quarter % 2 == 0 ? __low2bfloat162(as_pair(both)) : __high2bfloat162(as_pair(both));
      };
      scale_ = own(((word & 0xffc0ffc0U) >> 4) + (kCompactScaleBias >> 16) * 0x10001U);
      raised_zeros_ = own((word & 0x003f003fU) | kThirtyTwos);
    } else {
      const GroupScale group = scales.group(quarter);
      scale_ = __float2bfloat162_rn(group.scale(kFormat));
      scale_rest_ = __float2bfloat162_rn(group.scale(kFormat) - __low2float(scale_));
      zero_ = group.bits & 0xffU;
      raised_zeros_ = raised_zeros(zero_);
    }
  }

  // They lie as raised_nibbles() wants them, or in the lowest two bytes.
  __device__ uint32_t weights(uint32_t codes) const {
    const __nv_bfloat162 centred = code_bits(kFormat) == 4
                                       ? __hsub2(raised_nibbles(codes), raised_zeros_)
                                       : as_pair(byte_pair<kFormat>(codes, 0, zero_));
    if constexpr (kFormat == WeightFormat::kInt4Compact) return bits_of(__hmul2(centred, scale_));
    return bits_of(__hfma2(centred, scale_, __hmul2(centred, scale_rest_)));
  }

 private:
  __nv_bfloat162 scale_;
  __nv_bfloat162 scale_rest_;
  __nv_bfloat162 raised_zeros_;
  uint32_t zero_ = 0;
};

template <WeightFormat kFormat>
struct HalfScales {
  uint4 vectors[span_scales_bytes(kFormat) / sizeof(uint4)];
};

// A step is a span, and a box of tokens is two of its quarters.
template <WeightFormat kFormat>
struct Coded {
  static constexpr int kSpanBytes = kSpanColumns * lower_code_bits(kFormat) / 8;
  using Scales =
      std::conditional_t<has_half_scales(kFormat), HalfScales<kFormat>, SpanScales<kFormat>>;

  // The stored order gives each of four lanes eight neighbouring columns of a quarter. Here the
  // tokens are in their natural order, so a lane needs one pair out of each of those four pieces.
  __device__ static void decode(const uint8_t* codes, int row, const SpanScales<kFormat>& stored,
                                int box, uint32_t (&pairs)[2][kLanesPerRow]) {
    const SpanScales<kFormat> scales = stored;
    const Lane lane;
#pragma unroll
    for (int piece = 0; piece < kLanesPerRow; ++piece) {
      uint2 words{};
      if constexpr (code_bits(kFormat) == 4) {
        words = *reinterpret_cast<const uint2*>(
            codes + swizzled_offset<kSpanBytes>(row, piece * sizeof(uint4)) + box * sizeof words);
      }
#pragma unroll
      for (int quarter = 0; quarter < 2; ++quarter) {
        uint32_t pair = 0;
        if constexpr (code_bits(kFormat) == 4) {
          const uint32_t word = quarter == 0 ? words.x : words.y;
          pair = __funnelshift_r(word, word, nibble_shift(2 * lane.column) - 2);
        } else {
          const uint8_t* const run =
              codes + swizzled_offset<kSpanBytes>(row, box * kSpanRunBytes + piece * sizeof(uint4));
          pair = reinterpret_cast<const uint16_t*>(run)[quarter * kLanesPerRow + lane.column];
        }
        pairs[quarter][piece] = GroupDecoder<kFormat>(scales, 2 * box + quarter).weights(pair);
      }
    }
  }

  __device__ static void decode(const uint8_t* codes, int row, const HalfScales<kFormat>& stored,
                                int box, uint32_t (&pairs)[2][kLanesPerRow]) {
    const int shift = nibble_shift(2 * Lane().column);
    const uint2 scales = reinterpret_cast<const uint2*>(stored.vectors)[box];
    uint4 uppers{};
    if constexpr (upper_code_bits(kFormat) > 0)
      uppers = stored.vectors[1 + upper_word(kFormat, 2 * box)];
    const uint32_t piece_uppers[] = {uppers.x, uppers.y, uppers.z, uppers.w};
#pragma unroll
    for (int piece = 0; piece < kLanesPerRow; ++piece) {
      const uint2 words = *reinterpret_cast<const uint2*>(
          codes + swizzled_offset<kSpanBytes>(row, piece * sizeof(uint4)) + box * sizeof words);
#pragma unroll
      for (int quarter = 0; quarter < 2; ++quarter) {
        const uint32_t lower = (quarter == 0 ? words.x : words.y) >> shift;
        const uint32_t upper = __funnelshift_r(piece_uppers[piece], piece_uppers[piece],
                                               shift + upper_shift(kFormat, 2 * box + quarter) - 4);
        const uint32_t pair = (lower & 0x000f000fU) | (upper & (upper_mask(kFormat) * 0x10001U));
        pairs[quarter][piece] = HalfGroup<kFormat>(quarter == 0 ? scales.x : scales.y, piece)
                                    .weights(__byte_perm(pair, kRaisedZeroBits, 0x7044),
                                             __byte_perm(pair, kRaisedZeroBits, 0x7244));
      }
    }
  }

  template <int kTileTokens>
  struct Operands {
    static constexpr int kTokens = kTileTokens;
    static constexpr int kBoxes = 2;
    static constexpr bool kHasGroupScales = true;
    static constexpr bool kScalesSums = false;

    struct alignas(1024) Stage {
      uint8_t tokens[kBoxes][kTokens][kBoxRowBytes];
      uint8_t weights[kHopperTileRows][kSpanBytes];
      Scales scales[kHopperTileRows];
    };

    __device__ static void start_products(float (&sums)[kTokens / kTileRows][4], const Stage& stage,
                                          int /*group*/, int box, bool adds) {
      const Lane lane;
      uint32_t pairs[2][2][kLanesPerRow];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int first_row = lane.warp * kBandRows + half * kTileRows;
        decode(stage.weights[first_row], lane.row, stage.scales[first_row + lane.row], box,
               pairs[half]);
      }
      uint4 weights[SwizzledRows::kParts];
#pragma unroll
      for (int part = 0; part < SwizzledRows::kParts; ++part) {
        const uint32_t* const low = &pairs[0][part / 2][part % 2 * 2];
        const uint32_t* const high = &pairs[1][part / 2][part % 2 * 2];
        weights[part] = {low[0], high[0], low[1], high[1]};
        finish_computing(weights[part]);
      }
      const auto tokens = SwizzledRows::uniform(stage.tokens[box]);
      begin_products();
#pragma unroll
      for (int part = 0; part < SwizzledRows::kParts; ++part) {
        WarpgroupProduct<kTokens>::start_bf16(sums, weights[part], tokens.part(part),
                                              adds || part > 0);
      }
      end_products();
    }
  };

  static const HopperKernels& kernels() {
    if constexpr (code_bits(kFormat) == 4) {
      static const HopperKernels all =
          list_hopper_kernels<Operands<32>, Operands<64>, Operands<96>, Operands<128>,
                              Operands<160>, Operands<192>, Operands<256>>();
      return all;
    } else {
      // The larger tiles would have room for two stages only.
      static const HopperKernels all =
          list_hopper_kernels<Operands<32>, Operands<64>, Operands<128>, Operands<192>>();
      return all;
    }
  }
};

}  // namespace

const HopperKernels& coded_hopper_kernels(WeightFormat format) {
  const HopperKernels* kernels = nullptr;
  with_coded_format(format,
                    [&](auto constant) { kernels = &Coded<decltype(constant)::value>::kernels(); });
  return *kernels;
}

}  // namespace plimsoll::gpu
