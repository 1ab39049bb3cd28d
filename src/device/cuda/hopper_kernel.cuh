#pragma once

// Hopper's product kernel. A block stays on its multiprocessor for tile after tile of 128 weight
// rows. Two warpgroups multiply 64 rows each by all of the tile's tokens, and a third only fetches.
// The weights are the tensor cores' first operand, because that one may come from registers, and
// because the second may have any multiple of eight rows.

#include "device/cuda/hopper_epilogue.cuh"

// For other cards the kernel is empty, which leaves its operands' constants unread.
#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
#pragma nv_diag_suppress declared_but_not_referenced
#endif

namespace plimsoll::gpu {

template <typename Operands>
__device__ void multiply_tiles(const HopperTask& task, HopperShared<Operands>& shared, int group) {
  TileWalk walk(task);
  const int steps = walk.end_step() - walk.first_step();
  const int lane = threadIdx.x % kWarpThreads;
  const bool is_paired = fetches_in_pairs(task.tiling);
  // An arrival orders only its own lane's reads of the scales, so with scales every lane arrives.
  // Otherwise one lane speaks for the warp, whose finished products needed all of its reads.
  const bool releases = Operands::kHasGroupScales || lane < (is_paired ? 2 : 1);
  const int released_rank = is_paired ? lane : walk.rank();
  const auto release = [&](ArrivalBarrier& empty) {
    if constexpr (Operands::kHasGroupScales) {
      empty.arrive();
      if (is_paired && lane == 0) empty.arrive_in(walk.rank() ^ 1);
    } else {
      empty.arrive_in(released_rank);
    }
  };
  typename HopperShared<Operands>::Place place;
  wait_for_earlier_kernels();
  while (walk.next()) {
    const HopperEpilogue<Operands> epilogue(task, shared, walk, group);
    typename HopperEpilogue<Operands>::Sums sums;
    int last_stage = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      shared.full[place.stage].wait_for(place.lap);
#pragma unroll
      for (int box = 0; box < Operands::kBoxes; ++box) {
        Operands::start_products(sums, shared.stages[place.stage], group, box, step > 0 || box > 0);
        wait_for_all_but_the_last_products();
        if (box == 0 && step > 0 && releases) release(shared.empty[last_stage]);
      }
      last_stage = place.stage;
      place.advance();
    }
    WarpgroupProduct<Operands::kTokens>::wait(sums);
    if (releases) release(shared.empty[last_stage]);
    epilogue.store(sums);
  }
  wait_for_stored_boxes();
}

template <typename Operands>
__global__ __launch_bounds__(kHopperThreads,
                             1) void hopper_kernel(const __grid_constant__ HopperTask task) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  using Shared = HopperShared<Operands>;
  static_assert(sizeof(Shared) <= kHopperSharedBytes);
  extern __shared__ __align__(1024) uint8_t hopper_shared[];
  auto& shared = *reinterpret_cast<Shared*>(hopper_shared);
  if (threadIdx.x < Shared::kStages) {
    shared.full[threadIdx.x].initialise(2 + (Operands::kHasGroupScales ? kWarpThreads : 0));
    constexpr int kOwnLanes = Operands::kHasGroupScales ? kWarpThreads : 1;
    const int lanes = fetches_in_pairs(task.tiling) ? kOwnLanes + 1 : kOwnLanes;
    shared.empty[threadIdx.x].initialise(kProductWarps * lanes);
  }
  if (threadIdx.x == kProductThreads) {
    prefetch_description(task.weights);
    prefetch_description(task.tokens);
  }
  meet_cluster();

  // The shuffle tells the compiler that a whole warp has the same one.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpThreads, 0);
  if (warp >= kProductWarps) {
    lower_registers_to<40>();
    if (warp == kProductWarps) {
      if (is_elected()) fetch_operand<false>(task, shared);
    } else if (warp == kProductWarps + 1) {
      if (is_elected()) fetch_operand<true>(task, shared);
    } else if (warp == kProductWarps + 2) {
      if constexpr (Operands::kHasGroupScales)
        fetch_scales(task, shared, threadIdx.x % kWarpThreads);
    }
    __syncwarp();
    if (task.tiling.splits > 1) sync_cluster();  // that of the join
    meet_cluster();
  } else {
    raise_registers_to<232>();
    multiply_tiles(task, shared, warp / 4);
    meet_cluster();  // the others may still use this block's shared memory
  }
#endif
}

template <typename... Operands>
HopperKernels list_hopper_kernels() {
  return {{Operands::kTokens...}, {reinterpret_cast<const void*>(hopper_kernel<Operands>)...}};
}

}  // namespace plimsoll::gpu
