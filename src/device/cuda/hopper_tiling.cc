#include "device/cuda/hopper_tiling.h"

#include <algorithm>
#include <limits>

#include "base/arithmetic.h"

namespace plimsoll::gpu {
namespace {

// The constants are rough clock cycles of an H100. Only the order of the results matters.
double cycles_of(const LinearOp& op, const Tiling& tiling, const ClusterCounts& clusters) {
  const int patches =
      ceil_div(op.rows, tiling.patch_tokens()) * ceil_div(op.weight.rows, tiling.patch_rows());
  const int rounds = ceil_div(patches, clusters.of(tiling));
  if (tiling.splits > 1 && rounds > 1) return std::numeric_limits<double>::infinity();
  const int steps =
      ceil_div(ceil_div(op.weight.columns, hopper_step_columns(op.weight)), tiling.splits);
  const double tokens = tiling.tile_tokens;
  const double fetched = (tiling.sharing == Sharing::kWeights ? 64 : 128) +
                         tokens * (tiling.sharing == Sharing::kTokens ? 0.5 : 1);
  const double step =
      decodes_weights(op.weight)
          ? std::max(8 * tokens, 500 + 2 * tokens) + 0.1 * fetched
          : std::max({4 * tokens, 256 + 2.2 * tokens, 2.4 * fetched}) + 0.1 * fetched;
  return rounds * (steps * step + 500 + 6 * tokens) + (tiling.splits > 1 ? 1500 + 12 * tokens : 0);
}

}  // namespace

Tiling choose_tiling(const LinearOp& op, int output_stride, std::span<const int> tile_widths,
                     const ClusterCounts& clusters) {
  constexpr int kFewestSplitColumns = 256;
  // Splits are joined four outputs at a time.
  const bool may_split = op.weight.rows % 4 == 0 && output_stride % 4 == 0;
  const int most_splits =
      may_split ? std::min(op.weight.columns / kFewestSplitColumns, kLargestCluster) : 1;
  Tiling best;
  double best_cycles = std::numeric_limits<double>::infinity();
  const auto consider = [&](const Tiling& tiling) {
    if (clusters.of(tiling) == 0) return;
    const double cycles = cycles_of(op, tiling, clusters);
    if (cycles >= best_cycles) return;
    best = tiling;
    best_cycles = cycles;
  };
  for (const int tile : tile_widths) {
    for (const Sharing sharing : {Sharing::kNothing, Sharing::kTokens, Sharing::kWeights})
      consider({tile, sharing});
    for (int splits = 2; splits <= most_splits; ++splits) consider({tile, Sharing::kTile, splits});
  }
  return best;
}

}  // namespace plimsoll::gpu
