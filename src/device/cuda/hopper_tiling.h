#pragma once

// How a product is cut into tiles for Hopper's kernel, and shared among the multiprocessors.

#include <array>
#include <span>

#include "device/operations.h"

namespace plimsoll::gpu {

inline constexpr int kHopperTileRows = 128;  // of the weights
inline constexpr int kLargestCluster = 8;

// What the blocks of a cluster have in common.
enum class Sharing {
  kNothing,
  kTokens,   // two blocks, each of which fetches half of them for both
  kWeights,  // likewise
  kTile,     // each has a split of the columns, and they join their sums at the end
};

struct Tiling {
  int tile_tokens = 0;
  Sharing sharing = Sharing::kNothing;
  int splits = 1;

  constexpr int cluster_blocks() const {
    return sharing == Sharing::kTile ? splits : sharing == Sharing::kNothing ? 1 : 2;
  }
  // A cluster works on one patch of tiles at a time.
  constexpr int patch_tokens() const {
    return tile_tokens * (sharing == Sharing::kWeights ? 2 : 1);
  }
  constexpr int patch_rows() const {
    return kHopperTileRows * (sharing == Sharing::kTokens ? 2 : 1);
  }
};

// How many clusters of each size the GPU runs at once. A cluster cannot straddle two of its groups
// of multiprocessors, whose sizes differ from card to card.
struct ClusterCounts {
  int of(const Tiling& tiling) const { return counts[tiling.cluster_blocks()]; }

  std::array<int, kLargestCluster + 1> counts{};
};

// Whether both operands are FP8. Otherwise the tensor cores get bf16.
constexpr bool multiplies_fp8(const Matrix& weight) {
  return weight.rounds_inputs && !weight.is_reordered;
}
constexpr bool decodes_weights(const Matrix& weight) {
  return is_coded(weight.format) && !multiplies_fp8(weight);
}
// The kernel takes this many columns at a time.
constexpr int hopper_step_columns(const Matrix& weight) {
  return is_coded(weight.format) ? 128 : 64;
}

// The quickest by a model of the kernel, with one of the widths that it was built for.
Tiling choose_tiling(const LinearOp& op, int output_stride, std::span<const int> tile_widths,
                     const ClusterCounts& clusters);

}  // namespace plimsoll::gpu
