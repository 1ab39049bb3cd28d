#pragma once

// Products of more than kSkinnyRows rows on Hopper, in every format of weights.

#include <cuda.h>

#include <set>
#include <vector>

#include "device/cuda/foreign_meter.h"
#include "device/cuda/hopper_tiling.h"
#include "device/cuda/kernels.h"

namespace plimsoll::gpu {

// What the kernel is given. The input is prepared; with FP8 x FP8, it is rounded.
struct HopperTask {
  CUtensorMap tokens;   // in boxes of a tile, or of half a tile if a pair shares them
  CUtensorMap weights;  // likewise
  CUtensorMap output;   // unless it has floats
  LinearOp op;
  int output_stride;
  Tiling tiling;
  int steps;
  int token_patches;
  int weight_patches;
  int sweep_patches;       // of tokens, which meet all the weights before the next do
  bool weights_are_fresh;  // the kernel before this one wrote them
  const std::byte* weight_scales;
  int row_scales_bytes;
  const float* token_scales;
};

inline constexpr int kHopperThreads = 384;
inline constexpr int kHopperSharedBytes = 227 * 1024;

// A tile's outputs leave through shared memory, this many tokens at a time.
constexpr int stored_box_tokens(int tile_tokens) {
  return tile_tokens > 128 ? tile_tokens / 2 : tile_tokens;
}

// The builds of the kernel for one kind of weights.
struct HopperKernels {
  std::vector<int> tile_widths;
  std::vector<const void*> functions;
};

const HopperKernels& dense_hopper_kernels(bool is_fp8);
const HopperKernels& coded_hopper_kernels(WeightFormat format);

class HopperProducts {
 public:
  struct Extras {
    const float* token_scales = nullptr;
    bool weights_are_fresh = false;
  };

  // The context is current, here and in run().
  explicit HopperProducts(ForeignMeter& meter);

  // The copy engine stores only rows that start at multiples of 16 bytes.
  static bool takes(const LinearOp& op, int output_stride);
  // All but the norm. Output rows are `output_stride` values apart.
  void run(const Queue& queue, const LinearOp& op, int output_stride, Extras extras);

 private:
  void load(const HopperKernels& kernels);

  ForeignMeter& meter_;
  std::set<const HopperKernels*> loaded_;
  ClusterCounts clusters_{};
};

}  // namespace plimsoll::gpu
