// Hopper's product kernel for operands that the tensor cores read as they are: bf16, or FP8.

#include "device/cuda/hopper_kernel.cuh"

namespace plimsoll::gpu {
namespace {

template <bool kIsFp8>
struct Dense {
  template <int kTileTokens>
  struct Operands {
    static constexpr int kTokens = kTileTokens;
    static constexpr int kBoxes = 1;
    static constexpr bool kHasGroupScales = false;
    static constexpr bool kScalesSums = kIsFp8;

    struct alignas(1024) Stage {
      uint8_t tokens[kBoxes][kTokens][kBoxRowBytes];
      uint8_t weights[kHopperTileRows][kBoxRowBytes];
    };

    __device__ static void start_products(float (&sums)[kTokens / kTileRows][4], const Stage& stage,
                                          int group, int box, bool adds) {
      const auto weights = SwizzledRows::uniform(stage.weights[group * kGroupRows]);
      const auto tokens = SwizzledRows::uniform(stage.tokens[box]);
      begin_products();
#pragma unroll
      for (int part = 0; part < SwizzledRows::kParts; ++part) {
        if constexpr (kIsFp8) {
          WarpgroupProduct<kTokens>::start_fp8(sums, weights.part(part), tokens.part(part),
                                               adds || part > 0);
        } else {
          WarpgroupProduct<kTokens>::start_bf16(sums, weights.part(part), tokens.part(part),
                                                adds || part > 0);
        }
      }
      end_products();
    }
  };

  static const HopperKernels& kernels() {
    static const HopperKernels all =
        list_hopper_kernels<Operands<32>, Operands<64>, Operands<96>, Operands<128>, Operands<160>,
                            Operands<192>, Operands<224>, Operands<256>>();
    return all;
  }
};

}  // namespace

const HopperKernels& dense_hopper_kernels(bool is_fp8) {
  return is_fp8 ? Dense<true>::kernels() : Dense<false>::kernels();
}

}  // namespace plimsoll::gpu
