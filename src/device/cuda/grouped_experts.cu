// An ExpertsOp of many rows. Its pairs are sorted by expert on the device, so that a tile of them
// reads the expert's weights once. No pair's result depends on its place in that order.

#include "base/arithmetic.h"
#include "device/cuda/expert_tools.cuh"

namespace plimsoll::gpu {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpThreads;
constexpr int kSortThreads = 1024;
static_assert(kSortThreads >= Routing::kMostExperts);

__global__ void route_kernel(const __grid_constant__ ExpertsOp op, ExpertChoice* choices) {
  const int row = blockIdx.x * kWarps + Lane().warp;
  const int lane = threadIdx.x % kWarpThreads;
  wait_for_earlier_kernels();
  if (row >= op.rows) return;
  const ExpertChoice choice = route_row(op, row, op.routing.chosen_count);
  if (lane < op.routing.chosen_count) choices[row * op.routing.chosen_count + lane] = choice;
}

struct Sorting {
  const ExpertChoice* choices = nullptr;
  int pairs = 0;
  int tile_pairs = 0;
  int most_tiles = 0;
  int32_t* sorted_pairs = nullptr;
  ExpertTile* tiles = nullptr;
};

__global__ void sort_kernel(const Sorting sorting) {
  __shared__ int counts[Routing::kMostExperts];
  __shared__ int next_places[Routing::kMostExperts];
  const int expert = threadIdx.x;
  if (expert < Routing::kMostExperts) counts[expert] = 0;
  wait_for_earlier_kernels();
  for (int tile = threadIdx.x; tile < sorting.most_tiles; tile += kSortThreads) {
    sorting.tiles[tile] = {};
  }
  __syncthreads();
  for (int pair = threadIdx.x; pair < sorting.pairs; pair += kSortThreads) {
    const int chosen = sorting.choices[pair].expert;
    if (chosen != kElsewhere) atomicAdd(&counts[chosen], 1);
  }
  __syncthreads();
  if (expert < Routing::kMostExperts && counts[expert] > 0) {
    const int tile_shift = __ffs(sorting.tile_pairs) - 1;
    int place = 0;
    int tile = 0;
    for (int earlier = 0; earlier < expert; ++earlier) {
      place += counts[earlier];
      tile += (counts[earlier] + sorting.tile_pairs - 1) >> tile_shift;
    }
    next_places[expert] = place;
    for (int first = 0; first < counts[expert]; first += sorting.tile_pairs) {
      sorting.tiles[tile++] = {expert, place + first,
                               min(sorting.tile_pairs, counts[expert] - first)};
    }
  }
  __syncthreads();
  for (int pair = threadIdx.x; pair < sorting.pairs; pair += kSortThreads) {
    const int chosen = sorting.choices[pair].expert;
    if (chosen != kElsewhere) sorting.sorted_pairs[atomicAdd(&next_places[chosen], 1)] = pair;
  }
}

// The gated product takes the rows, and leaves its outputs in the sorted order. The other takes
// those, and leaves its own in the order of the pairs.
struct GroupedProduct {
  // A lane reads four rows of weights, which make neighbouring outputs.
  static constexpr int kLaneRows = 4;

  constexpr int lane_outputs() const { return is_gated ? kLaneRows / 2 : kLaneRows; }
  constexpr int block_outputs() const { return kWarps * kTileRows * lane_outputs(); }

  __device__ int weight_row(int expert, int first_output, int index) const {
    const int output = min(first_output + (is_gated ? index / 2 : index), outputs - 1);
    return is_gated ? (2 * expert + index % 2) * outputs + output : expert * outputs + output;
  }

  ExpertWeights weights;
  bool is_gated;
  int outputs;  // of one expert
  const Bf16* input;
  Bf16* output;
  int chosen_count;
  const int32_t* sorted_pairs;
  const ExpertTile* tiles;
};

// A span of a tile's inputs. The padding keeps two pairs' loads on different banks.
template <int kPairs>
struct alignas(16) StagedPairs {
  __device__ void start_loading(const GroupedProduct& product, const int* input_rows, int count,
                                int span) {
    constexpr int kRowVectors = kSpanColumns / kVectorValues;
    const int columns = product.weights.matrix.columns;
    const int span_column = threadIdx.x % kRowVectors * kVectorValues;
    const int column = span * kSpanColumns + span_column;
#pragma unroll 1
    for (int pair = threadIdx.x / kRowVectors; pair < kPairs; pair += kThreads / kRowVectors) {
      const bool exists = pair < count && column < columns;
      start_copy(&values[pair][span_column],
                 product.input + (exists ? int64_t{input_rows[pair]} * columns + column : 0),
                 exists);
    }
  }

  Bf16 values[kPairs][kSpanColumns + kStepColumns];
};

template <WeightFormat kFormat>
__device__ uint4 take_decoded(RowReader<kFormat>& reader, int quarter) {
  const uint4 words = reader.take(quarter);
  if constexpr (is_coded(kFormat)) return scaled(words, reader.scale(quarter));
  return words;
}

template <int kTiles>
__device__ void store_pairs(const GroupedProduct& product, const ExpertTile& pairs,
                            int first_output, const float (&sums)[2][kTiles][4]) {
  if (first_output >= product.outputs) return;
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
    for (int at = 0; at < 2; ++at) {
      const int pair = tile * kTileRows + 2 * Lane().column + at;
      if (pair >= pairs.count) continue;
      const int place = pairs.first + pair;
      const int64_t row = product.is_gated ? place : product.sorted_pairs[place];
      void* const to = product.output + row * product.outputs + first_output;
      const float4 values = {sums[0][tile][at], sums[0][tile][at + 2], sums[1][tile][at],
                             sums[1][tile][at + 2]};
      if (product.is_gated) {
        *static_cast<uint32_t*>(to) =
            narrow_pair(silu(values.x) * values.y, silu(values.z) * values.w);
      } else {
        *static_cast<uint2*>(to) = {narrow_pair(values.x, values.y),
                                    narrow_pair(values.z, values.w)};
      }
    }
  }
}

// Narrow codes put few bytes in flight, and leave the registers for a second block.
constexpr int grouped_blocks([[maybe_unused]] WeightFormat format, [[maybe_unused]] int pairs) {
#if __CUDA_ARCH__ == 900
  const bool is_narrow =
      format == WeightFormat::kInt4Compact || format == WeightFormat::kInt4Group128;
  if (is_narrow && pairs == kFewExpertPairs) return 2;
#endif
  return 1;
}

// A block has some outputs (x) of one tile (y). Weights go straight to registers.
template <WeightFormat kFormat, int kPairs>
__global__ __launch_bounds__(kThreads, grouped_blocks(kFormat, kPairs)) void grouped_kernel(
    const __grid_constant__ GroupedProduct product) {
  constexpr int kTiles = kPairs / kTileRows;
  __shared__ StagedPairs<kPairs> staged[2];
  __shared__ int input_rows[kPairs];
  const Lane lane;
  wait_for_earlier_kernels();
  const ExpertTile pairs = product.tiles[blockIdx.y];
  if (pairs.count == 0) return;

  const int first_output = blockIdx.x * product.block_outputs() +
                           (lane.warp * kTileRows + lane.row) * product.lane_outputs();
  const auto reader_of = [&](int index) {
    return RowReader<kFormat>(product.weights,
                              product.weight_row(pairs.expert, first_output, index));
  };
  RowReader<kFormat> readers[] = {reader_of(0), reader_of(1), reader_of(2), reader_of(3)};
#pragma unroll
  for (RowReader<kFormat>& reader : readers) reader.fetch(0);
  if (threadIdx.x < pairs.count) {
    const int place = pairs.first + threadIdx.x;
    input_rows[threadIdx.x] =
        product.is_gated ? product.sorted_pairs[place] / product.chosen_count : place;
  }
  __syncthreads();
  staged[0].start_loading(product, input_rows, pairs.count, 0);

  float sums[2][kTiles][4] = {};
#pragma unroll 1
  for (int span = 0; span < product.weights.layout.spans; ++span) {
    wait_for_copies();
    __syncthreads();
    if (span + 1 < product.weights.layout.spans) {
      staged[(span + 1) % 2].start_loading(product, input_rows, pairs.count, span + 1);
    }
#pragma unroll
    for (RowReader<kFormat>& reader : readers) reader.begin(span + 1);
#pragma unroll
    for (int quarter = 0; quarter < kQuarters; ++quarter) {
      const int column = quarter * kStepColumns + lane.column * kVectorValues;
      const uint4 weights[] = {take_decoded(readers[0], quarter), take_decoded(readers[1], quarter),
                               take_decoded(readers[2], quarter),
                               take_decoded(readers[3], quarter)};
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        if (tile % 2 == 0 && tile * kTileRows >= pairs.count) break;
        const uint4 inputs =
            load_words(&staged[span % 2].values[tile * kTileRows + lane.row][column]);
        multiply_add(sums[0][tile], weights[0], weights[1], inputs);
        multiply_add(sums[1][tile], weights[2], weights[3], inputs);
      }
    }
  }
  store_pairs(product, pairs, first_output, sums);
}

void launch_grouped(const Queue& queue, const ExpertsWorkspace& layout,
                    const GroupedProduct& product) {
  with_expert_format(product.weights.matrix.format, [&](auto format) {
    constexpr WeightFormat kFormat = decltype(format)::value;
    launch(queue,
           layout.tile_pairs == kFewExpertPairs ? grouped_kernel<kFormat, kFewExpertPairs>
                                                : grouped_kernel<kFormat, kManyExpertPairs>,
           dim3(ceil_div(product.outputs, product.block_outputs()), layout.most_tiles), kThreads, 0,
           product);
  });
}

__global__ void combine_kernel(const __grid_constant__ ExpertsOp op, const ExpertChoice* choices,
                               const Bf16* results) {
  const int64_t width = op.hidden_size();
  const int column = (blockIdx.y * kThreads + threadIdx.x) * kVectorValues;
  wait_for_earlier_kernels();
  if (column >= width) return;
  float sums[kVectorValues] = {};
  const auto add = [&](const Bf16* row, float weight) {
    const Bf16x8 vector = load_vector(row + column);
#pragma unroll
    for (int at = 0; at < kVectorValues; ++at) sums[at] += widen(vector.values[at]) * weight;
  };
  const int first_pair = blockIdx.x * op.routing.chosen_count;
  for (int pair = first_pair; pair < first_pair + op.routing.chosen_count; ++pair) {
    if (choices[pair].expert != kElsewhere) add(results + pair * width, choices[pair].weight);
  }
  Bf16* const output = op.output + blockIdx.x * width;
  if (op.epilogue == Epilogue::kAdd) add(output, 1);
  Bf16x8 vector;
#pragma unroll
  for (int at = 0; at < kVectorValues; ++at) vector.values[at] = narrow(sums[at]);
  store_vector(output + column, vector);
}

}  // namespace

void launch_grouped_experts(const Queue& queue, const ExpertsOp& op, std::byte* workspace) {
  const ExpertsWorkspace layout(op);
  const int chosen = op.routing.chosen_count;
  auto* const normed = reinterpret_cast<Bf16*>(workspace + layout.normed);
  auto* const choices = reinterpret_cast<ExpertChoice*>(workspace + layout.choices);
  auto* const sorted_pairs = reinterpret_cast<int32_t*>(workspace + layout.sorted_pairs);
  auto* const tiles = reinterpret_cast<ExpertTile*>(workspace + layout.tiles);
  auto* const gated = reinterpret_cast<Bf16*>(workspace + layout.gated);
  auto* const results = reinterpret_cast<Bf16*>(workspace + layout.results);

  const bool has_norm = op.norm.weight != nullptr;
  if (has_norm) launch_prepare_input(queue, {op.input, op.rows, op.norm, op.gate_up}, normed);
  launch(queue, route_kernel, ceil_div(op.rows, kWarps), kThreads, 0, op, choices);
  launch(queue, sort_kernel, 1, kSortThreads, 0,
         Sorting{choices, op.rows * chosen, layout.tile_pairs, layout.most_tiles, sorted_pairs,
                 tiles});
  launch_grouped(queue, layout,
                 {ExpertWeights(op.gate_up), true, op.width(), has_norm ? normed : op.input, gated,
                  chosen, sorted_pairs, tiles});
  launch_grouped(queue, layout,
                 {ExpertWeights(op.down), false, op.hidden_size(), gated, results, chosen,
                  sorted_pairs, tiles});
  launch(queue, combine_kernel, dim3(op.rows, ceil_div(op.hidden_size(), kThreads * kVectorValues)),
         kThreads, 0, op, choices, results);
}

}  // namespace plimsoll::gpu
