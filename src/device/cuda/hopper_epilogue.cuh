#pragma once

// What a warpgroup of Hopper's product kernel does with the sums of a tile.

#include "device/cuda/hopper_pipeline.cuh"
#include "device/cuda/split_product.cuh"

namespace plimsoll::gpu {

// It is made before the tile's products, so that its loads have long arrived when they end.
template <typename Operands>
class HopperEpilogue {
 public:
  static constexpr int kTokens = Operands::kTokens;
  static constexpr int kTiles = kTokens / kTileRows;
  using Sums = float[kTiles][4];

  __device__ HopperEpilogue(const HopperTask& task, HopperShared<Operands>& shared,
                            const TileWalk& walk, int group)
      : task_(task), shared_(shared), walk_(walk), bands_(task.op), group_(group) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = bands_.weight_row(band(), lane_.row + half * kTileRows);
      if (task.op.bias != nullptr) biases_[half] = task.op.bias[row];
      if constexpr (Operands::kScalesSums) {
        row_scales_[half] = *reinterpret_cast<const float*>(task.weight_scales +
                                                            int64_t{row} * task.row_scales_bytes);
        token_scales_[half] = task.token_scales[min(
            walk.first_token + half * kWarpgroupThreads + thread(), task.op.rows - 1)];
      }
    }
  }

  __device__ void store(Sums& sums) const {
    if constexpr (Operands::kScalesSums) scale(sums);
    if (task_.tiling.splits > 1) return join_splits(sums);
    if (task_.op.bias != nullptr) {
#pragma unroll
      for (int at = 0; at < 4 * kTiles; ++at) sums[at / 4][at % 4] += widen(biases_[at % 4 / 2]);
    }
    if (task_.op.epilogue == Epilogue::kStoreFloat) return store_floats(sums);
    bands_.is_gated ? store_boxes<true>(sums) : store_boxes<false>(sums);
  }

 private:
  __device__ static int thread() { return threadIdx.x % kWarpgroupThreads; }
  __device__ int band() const { return walk_.first_row / kBandRows + lane_.warp; }
  __device__ void sync_group() const { sync_threads_at(1 + group_, kWarpgroupThreads); }

  __device__ void scale(Sums& sums) const {
    float* const scales = shared_.token_scales[group_];
    sync_group();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int token = half * kWarpgroupThreads + thread();
      if (token < kTokens) scales[token] = token_scales_[half];
    }
    sync_group();
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const auto pair =
          reinterpret_cast<const float2&>(scales[tile * kTileRows + 2 * lane_.column]);
#pragma unroll
      for (int at = 0; at < 4; ++at)
        sums[tile][at] = sums[tile][at] * row_scales_[at / 2] * (at % 2 == 0 ? pair.x : pair.y);
    }
  }

  // Eight lanes fill a sector between them.
  __device__ void store_floats(const Sums& sums) const {
    const int output = band() * kBandRows + lane_.row;
    const int first_token = walk_.first_token + 2 * lane_.column;
    const int tokens_left = task_.op.rows - first_token;
    float* row =
        static_cast<float*>(task_.op.output) + int64_t{first_token} * task_.output_stride + output;
#pragma unroll
    for (int index = 0; index < 2 * kTiles; ++index) {
      const int tile = index / 2;
      if (tile * kTileRows + index % 2 < tokens_left) {
        if (output < bands_.outputs) row[0] = sums[tile][index % 2];
        if (output + kTileRows < bands_.outputs) row[kTileRows] = sums[tile][index % 2 + 2];
      }
      row += int64_t{task_.output_stride} * (index % 2 == 0 ? 1 : kTileRows - 1);
    }
  }

  // The copy engine writes the boxes, and adds the residual, while the next tile is multiplied.
  template <bool kIsGated>
  __device__ void store_boxes(const Sums& sums) const {
    constexpr int kBoxTokens = stored_box_tokens(kTokens);
    constexpr int kBoxTiles = kBoxTokens / kTileRows;
    constexpr int kRowBytes = kIsGated ? kBoxRowBytes / 2 : kBoxRowBytes;
    // Gated boxes are half the size, so both fit at once.
    constexpr int kBoxOffsetBytes = kIsGated ? kBoxTokens * kRowBytes : 0;
    const int piece = kIsGated ? lane_.warp % 4 : lane_.warp % 4 * 2 + thread() / kTileRows % 2;
    const int lane_offset = swizzled_offset<kRowBytes>(thread() % kTileRows, piece * sizeof(uint4));
    const int first_output = (walk_.first_row + group_ * kGroupRows) / (kIsGated ? 2 : 1);
#pragma unroll
    for (int index = 0; index < kTokens / kBoxTokens; ++index) {
      uint8_t* const box = shared_.stored_boxes[group_] + index * kBoxOffsetBytes;
      if (index == 0 || !kIsGated) {
        if (thread() == 0) wait_for_stored_boxes();
        sync_group();
      }
#pragma unroll
      for (int tile = 0; tile < kBoxTiles; ++tile) {
        const float (&values)[4] = sums[index * kBoxTiles + tile];
        uint8_t* const row = box + tile * kTileRows * kRowBytes + lane_offset;
        if constexpr (kIsGated) {
          store_transposed(row,
                           narrow_pair(silu(values[0]) * values[2], silu(values[1]) * values[3]));
        } else {
          store_transposed(row, narrow_pair(values[0], values[1]),
                           narrow_pair(values[2], values[3]));
        }
      }
      show_writes_to_copy_engine();
      sync_group();
      if (thread() == 0) {
        start_storing_box(task_.output, first_output, walk_.first_token + index * kBoxTokens, box,
                          task_.op.epilogue == Epilogue::kAdd);
      }
    }
  }

  // Each block of the cluster lays its sums where its stages were, and finishes some of the tokens.
  __device__ void join_splits(const Sums& sums) const {
    constexpr int kBothGroups = 3;
    sync_threads_at(kBothGroups, 2 * kWarpgroupThreads);
#pragma unroll
    for (int at = 0; at < 4 * kTiles; ++at) {
      shared_.split_sums[at / 4 * kTileRows + 2 * lane_.column + at % 2]
                        [lane_.warp * kBandRows + at % 4 / 2 * kTileRows + lane_.row] =
          sums[at / 4][at % 4];
    }
    sync_cluster();

    // A warp has a token at a time. With SwiGLU, a gate's up is two lanes further on.
    constexpr int kTokensInFlight = 4;
    const Product product{task_.op, task_.output_stride};
    const int splits = task_.tiling.splits;
    const int row = threadIdx.x % kWarpThreads * kQuad;
    const int output = bands_.output((walk_.first_row + row) / kBandRows, row % kBandRows);
    const bool is_up = row % kBandRows >= bands_.band_outputs;
    const int tokens = min(kTokens, task_.op.rows - walk_.first_token);
    const int stride = splits * kProductWarps;
#pragma unroll 1
    for (int first = lane_.warp * splits + walk_.rank(); first < tokens;
         first += kTokensInFlight * stride) {
      const auto quad_at = [&](int at) {
        const int token = first + at * stride;
        return Quad<true>(product, token < tokens ? walk_.first_token + token : task_.op.rows,
                          output);
      };
      float4 added[kTokensInFlight];
      float4 values[kTokensInFlight] = {};
#pragma unroll
      for (int at = 0; at < kTokensInFlight; ++at)
        added[at] = is_up ? quad_at(at).read_up() : quad_at(at).read();
#pragma unroll 2
      for (int split = 0; split < splits; ++split) {
#pragma unroll
        for (int at = 0; at < kTokensInFlight; ++at) {
          const int token = first + at * stride;
          if (token < tokens)
            values[at] = values[at] + load_from_block(split, &shared_.split_sums[token][row]);
        }
      }
#pragma unroll
      for (int at = 0; at < kTokensInFlight; ++at) {
        float4 value = values[at] + added[at];
        if (bands_.is_gated) {
          const auto up = [](float own) { return __shfl_down_sync(kAllLanes, own, 2); };
          value = swiglu(value, {up(value.x), up(value.y), up(value.z), up(value.w)});
        }
        if (!is_up) quad_at(at).write(value);
      }
    }
  }

  const HopperTask& task_;
  HopperShared<Operands>& shared_;
  const TileWalk& walk_;
  const Bands bands_;
  const Lane lane_;
  const int group_;
  Bf16 biases_[2] = {};
  float row_scales_[2] = {};
  float token_scales_[2] = {};
};

}  // namespace plimsoll::gpu
