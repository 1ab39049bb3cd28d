#pragma once

// The work of a block of Hopper's product kernel, and the ring of stages through which its operands
// come. A stage is full when its copies have landed, and empty when every warp that reads what was
// fetched into it, in this block or its partner, is done.

#include "device/cuda/hopper_instructions.cuh"
#include "device/cuda/hopper_product.h"
#include "device/cuda/product_tools.cuh"
#include "device/cuda/warpgroup_products.cuh"

namespace plimsoll::gpu {

inline constexpr int kGroupRows = kHopperTileRows / 2;  // those of a warpgroup that multiplies
inline constexpr int kBoxRowBytes = SwizzledRows::kRowBytes;

// The tiles of a block, one after another.
class TileWalk {
 public:
  __device__ explicit TileWalk(const HopperTask& task)
      : task_(task),
        rank_(blockIdx.x % task.tiling.cluster_blocks()),
        patch_(blockIdx.x / task.tiling.cluster_blocks()) {}

  __device__ int rank() const { return rank_; }
  __device__ int first_step() const { return task_.steps * split() / task_.tiling.splits; }
  __device__ int end_step() const { return task_.steps * (split() + 1) / task_.tiling.splits; }

  // False when there are no more. Patches that run at the same time cover a square of the output.
  __device__ bool next() {
    if (patch_ >= task_.token_patches * task_.weight_patches) return false;
    const Tiling& tiling = task_.tiling;
    const int sweep_size = task_.sweep_patches * task_.weight_patches;
    const int first = patch_ / sweep_size * task_.sweep_patches;
    const int width = min(task_.sweep_patches, task_.token_patches - first);
    const int index = patch_ % sweep_size;
    first_token = (first + index % width) * tiling.patch_tokens();
    first_row = index / width * tiling.patch_rows();
    if (tiling.sharing == Sharing::kWeights) first_token += rank_ * tiling.tile_tokens;
    if (tiling.sharing == Sharing::kTokens) first_row += rank_ * kHopperTileRows;
    patch_ += gridDim.x / tiling.cluster_blocks();
    return true;
  }

  int first_token = 0;
  int first_row = 0;  // counted through the Bands

 private:
  __device__ int split() const { return task_.tiling.splits > 1 ? rank_ : 0; }

  const HopperTask& task_;
  const int rank_;
  int patch_;
};

template <int kStages>
struct RingPlace {
  __device__ void advance() {
    if (++stage < kStages) return;
    stage = 0;
    ++lap;
  }

  int stage = 0;
  int lap = 0;
};

// `Operands` says what a Stage holds, and starts its products.
template <typename Operands>
struct HopperShared {
  using Stage = typename Operands::Stage;
  static constexpr int kTokens = Operands::kTokens;
  static constexpr int kBoxBytes = stored_box_tokens(kTokens) * kBoxRowBytes;
  static constexpr int kMostStages = 12;
  static constexpr int kOtherBytes =
      2 * (kBoxBytes + kTokens * sizeof(float) + kMostStages * sizeof(ArrivalBarrier));
  static constexpr int kStages =
      std::min<int>((kHopperSharedBytes - kOtherBytes) / sizeof(Stage), int{kMostStages});
  using Place = RingPlace<kStages>;

  union {
    Stage stages[kStages];
    float split_sums[kTokens][kHopperTileRows + 4];  // the padding spreads a warp over the banks
  };
  uint8_t stored_boxes[2][kBoxBytes];
  float token_scales[2][kTokens];
  ArrivalBarrier full[kStages];
  ArrivalBarrier empty[kStages];
};

__device__ inline bool fetches_in_pairs(const Tiling& tiling) {
  return tiling.sharing == Sharing::kTokens || tiling.sharing == Sharing::kWeights;
}

// For one thread: the tiles' tokens, or else their weights.
template <bool kIsTokens, typename Operands>
__device__ void fetch_operand(const HopperTask& task, HopperShared<Operands>& shared) {
  using Shared = HopperShared<Operands>;
  using Stage = typename Operands::Stage;
  constexpr int kBoxes = kIsTokens ? Operands::kBoxes : 1;
  constexpr int kRows = kIsTokens ? Operands::kTokens : kHopperTileRows;
  constexpr int kRowBytes = kIsTokens ? kBoxRowBytes : sizeof(Stage::weights) / kRows;
  const CUtensorMap& tensor = kIsTokens ? task.tokens : task.weights;
  const bool is_shared = task.tiling.sharing == (kIsTokens ? Sharing::kTokens : Sharing::kWeights);
  TileWalk walk(task);
  const int own_row = is_shared ? walk.rank() * kRows / 2 : 0;
  const int end_step = walk.end_step();
  typename Shared::Place place;
  if (kIsTokens || task.weights_are_fresh) wait_for_earlier_kernels();
  while (walk.next()) {
    int row = own_row + (kIsTokens ? walk.first_token : walk.first_row);
    if (!kIsTokens && task.op.epilogue == Epilogue::kSwiGlu) row /= kBandRows;
#pragma unroll 1
    for (int step = walk.first_step(); step < end_step; ++step, place.advance()) {
      Stage& stage = shared.stages[place.stage];
      ArrivalBarrier& full = shared.full[place.stage];
      shared.empty[place.stage].wait_for(place.lap - 1);
      full.announce(kBoxes * kRows * kRowBytes);
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) {
        void* const to = kIsTokens ? stage.tokens[box][own_row] : stage.weights[own_row];
        const int byte = (step * kBoxes + box) * kRowBytes;
        is_shared ? full.start_box_for_pair(to, tensor, byte, row)
                  : full.start_box(to, tensor, byte, row);
      }
    }
  }
  // The partner's last arrivals must find this block still there.
#pragma unroll 1
  for (int stage = 0; stage < Shared::kStages; ++stage, place.advance()) {
    shared.empty[place.stage].wait_for(place.lap - 1);
  }
}

// A row's scales are too few bytes for the copy engine, so a warp fetches them.
template <typename Operands>
__device__ void fetch_scales(const HopperTask& task, HopperShared<Operands>& shared, int thread) {
  constexpr int kBytes = sizeof shared.stages[0].scales[0];
  constexpr int kCopyBytes = std::min(kBytes, 16);
  constexpr int kRows = kHopperTileRows / kWarpThreads;
  const Bands bands(task.op);
  typename HopperShared<Operands>::Place place;
  for (TileWalk walk(task); walk.next();) {
    const std::byte* rows[kRows];
#pragma unroll
    for (int at = 0; at < kRows; ++at) {
      const int row = walk.first_row + at * kWarpThreads + thread;
      rows[at] = task.weight_scales + int64_t{bands.weight_row(row / kBandRows, row % kBandRows)} *
                                          task.row_scales_bytes;
    }
#pragma unroll 1
    for (int step = walk.first_step(), end = walk.end_step(); step < end; ++step, place.advance()) {
      shared.empty[place.stage].wait_for(place.lap - 1);
#pragma unroll
      for (int at = 0; at < kRows; ++at) {
        auto* const to = reinterpret_cast<std::byte*>(
            &shared.stages[place.stage].scales[at * kWarpThreads + thread]);
#pragma unroll
        for (int offset = 0; offset < kBytes; offset += kCopyBytes)
          start_small_copy<kCopyBytes>(to + offset, rows[at] + step * kBytes + offset);
      }
      shared.full[place.stage].arrive_after_small_copies();
    }
  }
  wait_for_copies();
}

}  // namespace plimsoll::gpu
