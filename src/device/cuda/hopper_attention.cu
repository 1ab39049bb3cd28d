// Attention for segments of several rows on compute capability 9.0a, from a bf16 cache.
// A block stays on its multiprocessor and walks through tiles. Three warps fetch queries,
// keys and values, and run ahead into the next tile. Two warpgroups have half of a tile's pairs of
// row and head each, and one works out its softmax while the tensor cores serve the other.

#include "base/arithmetic.h"
#include "device/cuda/hopper_instructions.cuh"
#include "device/cuda/partial_attention.cuh"
#include "device/cuda/warpgroup_products.cuh"

namespace plimsoll::gpu {
namespace {

constexpr int kSliceChannels = SwizzledRows::kRowBytes / sizeof(Bf16);
constexpr int kWorkingThreads = 2 * kWarpgroupThreads;
constexpr int kThreads = kWarpgroupThreads + kWorkingThreads;
constexpr int kSwizzleBytes = 1024;
constexpr int kJoinWarps = 8;

struct Prefill {
  CUtensorMap queries;
  // As rows of one head of one token. The copy engine needs memory at a tensor's start, and the
  // cache's first slab may be unmapped, so this starts at `lowest_page`.
  CUtensorMap cache;
  const PrefillTile* tiles;
  const int32_t* pages;
  Bf16* output;
  PartialAttention partials;
  int lowest_page;
  int tile_count;
  int kv_heads;
  int group_heads;
  int group_columns;  // of one KV head's queries in a row
  int window_tokens;
  float scale;
};

// Operands are counted through all of a block's tiles.
template <int kStages>
struct Ring {
  __device__ void initialise() {
    for (ArrivalBarrier& barrier : full) barrier.initialise(1);
    for (ArrivalBarrier& barrier : empty) barrier.initialise(kWorkingThreads / kWarpThreads);
  }
  __device__ void wait_until_full(unsigned count) {
    full[count % kStages].wait_for(count / kStages);
  }
  __device__ void release(unsigned count) {
    if (threadIdx.x % kWarpThreads == 0) empty[count % kStages].arrive();
  }
  // For a whole warp, which then starts the copies.
  __device__ ArrivalBarrier& claim(unsigned count, int bytes) {
    empty[count % kStages].wait_for(static_cast<int>(count / kStages) - 1);
    __syncwarp();
    if (threadIdx.x % kWarpThreads == 0) full[count % kStages].announce(bytes);
    __syncwarp();
    return full[count % kStages];
  }

  ArrivalBarrier full[kStages];
  ArrivalBarrier empty[kStages];
};

template <int kHeadSize>
struct Shared {
  static constexpr int kSlices = kHeadSize / kSliceChannels;
  static constexpr int kRoundPages = hopper_round_pages(kHeadSize);
  static constexpr int kRoundTokens = kRoundPages * kBlockTokens;
  static constexpr int kQueryStages = kHeadSize > 128 ? 1 : 2;
  static constexpr int kKeyStages = 2;
  // Values are given back later in a round than keys, which leaves less time to fetch the next.
  static constexpr int kValueStages = 3;

  Bf16 queries[kQueryStages][kSlices][kHopperTilePairs][kSliceChannels];
  Bf16 keys[kKeyStages][kSlices][kRoundTokens][kSliceChannels];
  Bf16 values[kValueStages][kSlices][kRoundTokens][kSliceChannels];
  Ring<kQueryStages> query_ring;
  Ring<kKeyStages> key_ring;
  Ring<kValueStages> value_ring;
};
template <int kHeadSize>
constexpr int kSharedBytes = sizeof(Shared<kHeadSize>) + kSwizzleBytes;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// The longest tiles come first, and blocks take them back and forth, which evens out their work.
template <typename Work>
__device__ void for_each_tile(const Prefill& prefill, const Work& work) {
  const unsigned count = prefill.tile_count * prefill.kv_heads;
  const auto index_in = [&](unsigned turn) {
    return turn * gridDim.x + (turn % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
  };
  PrefillTile next = prefill.tiles[blockIdx.x / prefill.kv_heads];
#pragma unroll 1
  for (unsigned turn = 0; index_in(turn) < count; ++turn) {
    const PrefillTile tile = next;
    next = prefill.tiles[min(index_in(turn + 1), count - 1) / prefill.kv_heads];
    work(tile, index_in(turn) % prefill.kv_heads, turn);
  }
}

template <int kHeadSize>
__device__ void fetch_queries(const Prefill& prefill, Shared<kHeadSize>& shared) {
  const int slice = threadIdx.x % kWarpThreads;
  const int pairs = kHopperTilePairs / prefill.group_heads * prefill.group_heads;
  for_each_tile(prefill, [&](const PrefillTile& tile, int kv_head, unsigned turn) {
    ArrivalBarrier& full = shared.query_ring.claim(turn, pairs * kHeadSize * sizeof(Bf16));
    if (slice < shared.kSlices) {
      full.start_box(shared.queries[turn % shared.kQueryStages][slice], prefill.queries,
                     kv_head * prefill.group_columns + slice * kSliceChannels, tile.first_row);
    }
  });
}

// A lane has a slice of a page. The last page stands in for those past it, and no row sees those.
template <int kStages, int kSlices, int kRoundTokens>
__device__ void fetch_cached(const Prefill& prefill, int page_half,
                             Bf16 (&stages)[kStages][kSlices][kRoundTokens][kSliceChannels],
                             Ring<kStages>& ring) {
  constexpr int kRoundPages = kRoundTokens / kBlockTokens;
  const int slice = threadIdx.x % kSlices;
  const int page_in_round = threadIdx.x % kWarpThreads / kSlices;
  unsigned count = 0;
  for_each_tile(prefill, [&](const PrefillTile& tile, int kv_head, unsigned /*turn*/) {
#pragma unroll 1
    for (int first = 0; first < tile.page_count; first += kRoundPages, ++count) {
      const int page =
          prefill.pages[tile.first_page + min(first + page_in_round, tile.page_count - 1)];
      const int head = ((page - prefill.lowest_page) * 2 + page_half) * prefill.kv_heads + kv_head;
      ArrivalBarrier& full = ring.claim(count, sizeof stages[0]);
      if (page_in_round < kRoundPages) {
        full.start_box(stages[count % kStages][slice][page_in_round * kBlockTokens], prefill.cache,
                       slice * kSliceChannels, head * kBlockTokens);
      }
    }
  });
}

// Lane c of each four gets the word c of all four.
__device__ uint4 transpose_in_quad(uint32_t (&words)[4]) {
#pragma unroll
  for (int distance = 1; distance <= 2; distance *= 2) {
    const bool is_upper = (threadIdx.x & distance) != 0;
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if ((low & distance) != 0) continue;
      const uint32_t got =
          __shfl_xor_sync(kAllLanes, is_upper ? words[low] : words[low + distance], distance);
      words[low] = is_upper ? got : words[low];
      words[low + distance] = is_upper ? words[low + distance] : got;
    }
  }
  return {words[0], words[1], words[2], words[3]};
}

// A warpgroup's work on one tile. A thread has two pairs, 8 apart.
template <int kHeadSize>
class TileWork {
 public:
  using Room = Shared<kHeadSize>;

  __device__ TileWork(const Prefill& prefill, Room& shared, const PrefillTile& tile, int group)
      : prefill_(prefill),
        shared_(shared),
        tile_(tile),
        group_(group),
        first_pair_((lane_.warp - kWarpgroupThreads / kWarpThreads) * 2 * kTileRows + lane_.row),
        rows_{first_pair_ / prefill.group_heads, (first_pair_ + kTileRows) / prefill.group_heads} {}

  // A round's scores are multiplied along with the weights of the round before.
  __device__ void attend(unsigned turn, unsigned& count) {
    shared_.query_ring.wait_until_full(turn);
    shared_.key_ring.wait_until_full(count);
    start_scores(turn, count);
    ScoreProduct::wait(scores_);
    shared_.key_ring.release(count);
    weigh(0);
    narrow_weights();
#pragma unroll 1
    for (int first = kRoundTokens; first < tile_.page_count * kBlockTokens; first += kRoundTokens) {
      shared_.key_ring.wait_until_full(count + 1);
      start_scores(turn, count + 1);
      decay_sums();
      shared_.value_ring.wait_until_full(count);
      start_sums(count);
      wait_for_all_but_the_last_products();
      ScoreProduct::pin(scores_);
      shared_.key_ring.release(count + 1);
      weigh(first);
      ScoreProduct::pin(scores_);
      // This has passed already, but keeps the assembler from moving the next wait above weigh().
      shared_.value_ring.wait_until_full(count);
      SumProduct::wait(sums_);
      shared_.value_ring.release(count++);
      narrow_weights();
    }
    shared_.query_ring.release(turn);
    decay_sums();
    shared_.value_ring.wait_until_full(count);
    start_sums(count);
    SumProduct::wait(sums_);
    shared_.value_ring.release(count++);
  }

  __device__ void store(int kv_head) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const float total = warp_sum<kLanesPerRow>(totals_[side]);
      // A row may see nothing of one chunk.
      const float factor = total == 0 ? 0 : __fdividef(1, total);
      const int pair = first_pair_ + side * kTileRows;
      const bool exists = rows_[side] < tile_.row_count;
      if (tile_.chunk_count > 1) {
        const int head = (tile_.partial * prefill_.kv_heads + kv_head) * kHopperTilePairs + pair;
        if (exists) store_partial(side, head, factor, total);
        continue;
      }
      const int64_t row_head = int64_t{tile_.first_row + rows_[side]} * prefill_.kv_heads + kv_head;
      Bf16* const output =
          prefill_.output + ((row_head - rows_[side]) * prefill_.group_heads + pair) * kHeadSize;
#pragma unroll
      for (int first = 0; first < kSumTiles; first += kLanesPerRow) {
        uint32_t words[kLanesPerRow];
#pragma unroll
        for (int at = 0; at < kLanesPerRow; ++at) {
          const float* const sums = sums_[first + at] + 2 * side;
          words[at] = narrow_pair(sums[0] * factor, sums[1] * factor);
        }
        const uint4 vector = transpose_in_quad(words);
        if (exists) reinterpret_cast<uint4*>(output)[first + lane_.column] = vector;
      }
    }
  }

 private:
  static constexpr int kRoundPages = Room::kRoundPages;
  static constexpr int kRoundTokens = Room::kRoundTokens;
  static constexpr int kScoreTiles = kRoundTokens / kTileRows;
  static constexpr int kSumTiles = kHeadSize / kTileRows;
  using ScoreProduct = WarpgroupProduct<kRoundTokens>;
  using SumProduct = WarpgroupProduct<kHeadSize>;

  __device__ void start_scores(unsigned turn, unsigned count) {
    const auto& queries = shared_.queries[turn % Room::kQueryStages];
    const auto& keys = shared_.keys[count % Room::kKeyStages];
    __syncwarp();
    begin_products();
#pragma unroll
    for (int slice = 0; slice < Room::kSlices; ++slice) {
      const SwizzledRows own_queries(queries[slice][group_ * kHopperTilePairs / 2]);
#pragma unroll
      for (int part = 0; part < SwizzledRows::kParts; ++part) {
        ScoreProduct::start_bf16(scores_, own_queries.part(part),
                                 SwizzledRows(keys[slice]).part(part), slice + part);
      }
    }
    end_products();
  }

  __device__ void start_sums(unsigned count) {
    const auto& values = shared_.values[count % Room::kValueStages];
    SumProduct::pin(sums_);
    __syncwarp();
    begin_products();
#pragma unroll
    for (int page = 0; page < kRoundPages; ++page) {
      SumProduct::start_bf16_transposed(sums_, weights_[page],
                                        SwizzledRows(values).band(page, sizeof values[0]), 1);
    }
    end_products();
  }

  // Turns the scores into weights.
  __device__ void weigh(int first_token) {
    const int own_token = tile_.first_row_token - first_token;
    if (own_token < kRoundTokens - 1 || own_token + tile_.row_count > prefill_.window_tokens)
      hide_unseen(own_token);
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      float largest[2] = {largest_[side], kLowestScore};
#pragma unroll
      for (int at = 0; at < 2 * kScoreTiles; ++at)
        largest[at % 2] = fmaxf(largest[at % 2], scores_[at / 2][2 * side + at % 2]);
      float top = fmaxf(largest[0], largest[1]);
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 1));
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 2));
      decays_[side] = power_of_two((largest_[side] - top) * prefill_.scale);
      largest_[side] = top;
      const float offset = -top * prefill_.scale;
      float totals[2] = {totals_[side] * decays_[side], 0};
#pragma unroll
      for (int at = 0; at < 2 * kScoreTiles; ++at) {
        float& score = scores_[at / 2][2 * side + at % 2];
        score = power_of_two(fmaf(score, prefill_.scale, offset));
        totals[at % 2] += score;
      }
      totals_[side] = totals[0] + totals[1];
    }
  }

  // `own_token` is that of the tile's first row, counted from the round's start.
  __device__ void hide_unseen(int own_token) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int distance = own_token + rows_[side] - 2 * lane_.column;
#pragma unroll
      for (int at = 0; at < 2 * kScoreTiles; ++at) {
        // A later token's distance wraps around.
        const unsigned back = distance - (at / 2 * kTileRows + at % 2);
        if (back >= prefill_.window_tokens) scores_[at / 2][2 * side + at % 2] = -INFINITY;
      }
    }
  }

  __device__ void narrow_weights() {
#pragma unroll
    for (int page = 0; page < kRoundPages; ++page) {
      const float* const early = scores_[2 * page];
      const float* const late = scores_[2 * page + 1];
      weights_[page] = {narrow_pair(early[0], early[1]), narrow_pair(early[2], early[3]),
                        narrow_pair(late[0], late[1]), narrow_pair(late[2], late[3])};
      finish_computing(weights_[page]);
    }
  }

  __device__ void decay_sums() {
#pragma unroll
    for (int at = 0; at < 4 * kSumTiles; ++at) sums_[at / 4][at % 4] *= decays_[at % 4 / 2];
  }

  __device__ void store_partial(int side, int head, float factor, float total) const {
    auto* const means = reinterpret_cast<float2*>(prefill_.partials.means + head * kHeadSize);
#pragma unroll
    for (int at = 0; at < kSumTiles; ++at) {
      means[at * kLanesPerRow + lane_.column] = {sums_[at][2 * side] * factor,
                                                 sums_[at][2 * side + 1] * factor};
    }
    if (lane_.column == 0)
      prefill_.partials.log_sums[head] = largest_[side] * prefill_.scale + __log2f(total);
  }

  const Prefill& prefill_;
  Room& shared_;
  const PrefillTile& tile_;
  const Lane lane_{};
  const int group_;
  const int first_pair_;
  const int rows_[2];
  typename ScoreProduct::Sums scores_;
  typename SumProduct::Sums sums_ = {};
  uint4 weights_[kRoundPages];
  float largest_[2] = {kLowestScore, kLowestScore};
  float totals_[2] = {};
  float decays_[2];
};

#endif

template <int kHeadSize>
__global__ __launch_bounds__(kThreads,
                             1) void prefill_kernel(const __grid_constant__ Prefill prefill) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ uint4 unaligned_shared[];
  auto& shared = *reinterpret_cast<Shared<kHeadSize>*>(
      unaligned_shared + -shared_address(unaligned_shared) % kSwizzleBytes / sizeof(uint4));
  if (threadIdx.x == 0) {
    prefetch_description(prefill.queries);
    prefetch_description(prefill.cache);
    shared.query_ring.initialise();
    shared.key_ring.initialise();
    shared.value_ring.initialise();
  }
  __syncthreads();
  wait_for_earlier_kernels();
  // The shuffle tells the compiler that a warp does not diverge.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpThreads, 0);
  const int group = warp / (kWarpgroupThreads / kWarpThreads) - 1;
  if (group < 0) {
    lower_registers_to<40>();
    if (warp == 0) fetch_queries(prefill, shared);
    if (warp == 1) fetch_cached(prefill, 0, shared.keys, shared.key_ring);
    if (warp == 2) fetch_cached(prefill, 1, shared.values, shared.value_ring);
  } else {
    raise_registers_to<232>();
    unsigned count = 0;
    for_each_tile(prefill, [&](const PrefillTile& tile, int kv_head, unsigned turn) {
      TileWork<kHeadSize> work(prefill, shared, tile, group);
      work.attend(turn, count);
      work.store(kv_head);
    });
  }
#endif
}

// A warp has one pair of a split tile.
template <int kHeadSize>
__global__ void join_kernel(const __grid_constant__ Prefill prefill, const PrefillTile* tiles) {
  constexpr int kPerLane = kHeadSize / kWarpThreads;
  const PrefillTile tile = tiles[blockIdx.z];
  const int kv_head = blockIdx.y;
  const int pair = blockIdx.x * kJoinWarps + threadIdx.x / kWarpThreads;
  const int row = pair / prefill.group_heads;
  wait_for_earlier_kernels();
  if (row >= tile.row_count) return;
  const int stride = prefill.kv_heads * kHopperTilePairs;
  const auto means = join_partials<kPerLane>(
      prefill.partials, tile.partial * stride + kv_head * kHopperTilePairs + pair, stride,
      tile.chunk_count);
  const int64_t row_head = int64_t{tile.first_row + row} * prefill.kv_heads + kv_head;
  const int64_t head = row_head * prefill.group_heads + pair % prefill.group_heads;
  store_vector(prefill.output + head * kHeadSize + threadIdx.x % kWarpThreads * kPerLane,
               means.narrowed());
}

// Boxes of one slice of a head, for `heads` heads in each of `box_rows` rows.
CUtensorMap describe_heads(const void* data, int heads, int head_stride, int64_t rows,
                           int row_columns, int box_rows) {
  const cuuint64_t row_bytes = row_columns * sizeof(Bf16);
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(row_columns), static_cast<cuuint64_t>(heads),
                              1, static_cast<cuuint64_t>(rows)};
  const cuuint64_t strides[] = {head_stride * sizeof(Bf16), row_bytes, row_bytes};
  const cuuint32_t box[] = {kSliceChannels, static_cast<cuuint32_t>(heads), 1,
                            static_cast<cuuint32_t>(box_rows)};
  const cuuint32_t steps[] = {1, 1, 1, 1};
  CUtensorMap map;
  check(cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 4, const_cast<void*>(data),
                               sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                               CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describing a matrix");
  return map;
}

struct Kernels {
  decltype(&prefill_kernel<64>) prefill;
  decltype(&join_kernel<64>) join;
  int shared_bytes;
};

Kernels kernels_for(int head_size) {
  if (head_size == 64) return {prefill_kernel<64>, join_kernel<64>, kSharedBytes<64>};
  if (head_size == 128) return {prefill_kernel<128>, join_kernel<128>, kSharedBytes<128>};
  return {prefill_kernel<256>, join_kernel<256>, kSharedBytes<256>};
}

}  // namespace

void prepare_hopper_attention(const AttentionShape& shape) {
  const Kernels kernels = kernels_for(shape.head_size);
  allow_shared_bytes(kernels.prefill, kernels.shared_bytes);
  allow_shared_bytes(kernels.join, 0);  // loads it, which a warm-up's short contexts would not
}

void launch_hopper_attention(const Queue& queue, const DeviceBatch& batch, const AttentionOp& op,
                             int multiprocessors, const PartialAttention& partials) {
  constexpr int kBoundless = 1 << 30;
  const DeviceCacheGroup& group = batch.groups[op.cache_group];
  const AttentionShape& shape = op.shape;
  const int group_heads = shape.heads / shape.kv_heads;
  const Prefill prefill{
      .queries = describe_heads(op.qkv, group_heads, shape.q_stride(), op.rows, shape.qkv_width(),
                                kHopperTilePairs / group_heads),
      .cache = describe_heads(op.pages + group.lowest_page * shape.page_bytes(), 1, shape.head_size,
                              INT32_MAX, shape.head_size, kBlockTokens),
      .tiles = group.hopper_tiles.data(),
      .pages = batch.pages,
      .output = op.output,
      .partials = partials,
      .lowest_page = group.lowest_page,
      .tile_count = static_cast<int>(group.hopper_tiles.size()),
      .kv_heads = shape.kv_heads,
      .group_heads = group_heads,
      .group_columns = group_heads * shape.q_stride(),
      .window_tokens = shape.window_tokens > 0 ? shape.window_tokens : kBoundless,
      .scale = score_scale(shape)};
  const Kernels kernels = kernels_for(shape.head_size);
  launch(queue, kernels.prefill, std::min(prefill.tile_count * shape.kv_heads, multiprocessors),
         kThreads, kernels.shared_bytes, prefill);
  if (group.split_tiles.empty()) return;
  launch(queue, kernels.join,
         dim3(kHopperTilePairs / kJoinWarps, shape.kv_heads, group.split_tiles.size()),
         kJoinWarps * kWarpThreads, 0, prefill, group.split_tiles.data());
}

}  // namespace plimsoll::gpu
