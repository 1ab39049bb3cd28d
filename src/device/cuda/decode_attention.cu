// The whole of an AttentionOp for segments of one row. A block has one chunk of a context and up to
// eight query heads of one KV head, and its warps take turns with the pages. The row's own key and
// value never come back from the cache, so all that is read from there is older than this kernel's
// inputs, and is on its way while the qkv product still runs.

#include "base/arithmetic.h"
#include "device/cuda/decode_pages.cuh"
#include "device/cuda/rotary.cuh"
#include "device/gpu_layout.h"

namespace plimsoll::gpu {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpThreads;

struct Decode {
  AttentionOp op;
  const DecodeChunk* chunks;
  const int32_t* pages;
  const Position* positions;
  uint32_t* arrivals;
  PartialAttention partials;
  int group_heads;
  int head_tiles;
  float scale;
};

// Returns the count so far, and wraps around after `last`. What the block wrote before is visible
// to the blocks that arrive later.
__device__ uint32_t count_arrival(uint32_t* counter, uint32_t last) {
  uint32_t earlier = 0;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(earlier)
               : "l"(counter), "r"(last)
               : "memory");
  return earlier;
}

template <typename Cached, int kHeadSize>
class DecodeBlock {
 public:
  using Attender = PageAttender<Cached, kHeadSize>;
  using Page = typename Attender::Page;
  using Result = typename Attender::Result;
  using Turner = HeadTurner<kHeadSize>;
  static constexpr int kPerLane = Turner::kPerLane;
  using Floats = FloatVector<kPerLane>;
  static constexpr int kHeadStride = kHeadSize + 32;  // two queries' reads share no bank

  // Each warp's results come after it.
  struct alignas(128) Shared {
    DecodeChunk chunk;                                  // kept here while registers are short
    Bf16 own_heads[2 + kDecodeTileHeads][kHeadStride];  // the key, the value and the queries
    float turning[kWarps][kHeadSize];
  };

  static constexpr int shared_bytes(int heads) {
    return sizeof(Shared) + kWarps * heads * sizeof(Result);
  }

  __device__ DecodeBlock(const Decode& decode, int column, Shared& shared)
      : decode_(decode),
        op_(decode.op),
        chunk_(shared.chunk),
        column_(column),
        kv_head_(column / decode.head_tiles),
        first_in_group_(column % decode.head_tiles * kDecodeTileHeads),
        heads_(min(decode.group_heads - first_in_group_, kDecodeTileHeads)),
        first_head_(kv_head_ * decode.group_heads + first_in_group_),
        shared_(shared) {}

  __device__ void run(const DecodeChunk& chunk) {
    if (threadIdx.x == 0) shared_.chunk = chunk;
    attend(chunk);
    __syncthreads();
#pragma unroll 1
    for (int head = lane_.warp; head < heads_; head += kWarps) join_warps(head);
    if (chunk_.chunk_count == 1 || !is_last_to_finish()) return;
#pragma unroll 1
    for (int head = lane_.warp; head < heads_; head += kWarps) {
      store_output(head, join_partials<kPerLane>(decode_.partials, partial_of(0, head),
                                                 op_.shape.heads, chunk_.chunk_count));
    }
  }

 private:
  static constexpr int kHeadPageBytes = kBlockTokens * Page::kTokenBytes;
  static constexpr int kKey = 0;
  static constexpr int kValue = 1;
  static constexpr int kFirstQuery = 2;

  __device__ const std::byte* keys_of(int page) const {
    return op_.pages + (int64_t{page} * 2 * op_.shape.kv_heads + kv_head_) * kHeadPageBytes;
  }
  __device__ const std::byte* values_of(int page) const {
    return keys_of(page) + op_.shape.kv_heads * kHeadPageBytes;
  }
  __device__ Bf16* own_head(int index) const {
    return shared_.own_heads[index] + Turner::first_channel();
  }
  __device__ const Bf16* qkv_row(int row) const {
    return op_.qkv + int64_t{row} * op_.shape.qkv_width() + Turner::first_channel();
  }
  __device__ Result* results_of(int warp) const {
    return reinterpret_cast<Result*>(&shared_ + 1) + warp * heads_;
  }

  __device__ void attend(const DecodeChunk& chunk) {
    constexpr int kRoundTokens = kWarps * kBlockTokens;
    // These two are for the warp's present page.
    const int32_t* pages = decode_.pages + chunk.first_page + lane_.warp;
    TokenRange range{chunk.first_token - lane_.warp * kBlockTokens,
                     chunk.end_token - 1 - lane_.warp * kBlockTokens};
    const auto page_after = [&](int rounds) {
      return range.last >= rounds * kRoundTokens ? pages[rounds * kWarps] : 0;
    };
    const int first_page = page_after(0);
    int next_page = page_after(1);
    const Position position = decode_.positions[chunk.row];
    Page page;
    page.start_keys(keys_of(first_page), range);
    page.start_values(values_of(first_page), range);
    const Turner turner(op_, position);
    wait_for_earlier_kernels();
    prepare_own_heads(chunk, turner);
    __syncthreads();

    const Bf16* const query = shared_.own_heads[kFirstQuery + min(lane_.row, heads_ - 1)];
    Attender attender;
#pragma unroll 1
    while (!range.is_empty()) {
      const TokenRange next_range{range.first - kRoundTokens, range.last - kRoundTokens};
      const int page_after_next = page_after(2);
      float scores[4];
      attender.score(page, query, scores);
      page.start_keys(keys_of(next_page), next_range);
      attender.add(page, scores, decode_.scale, range);
      page.start_values(values_of(next_page), next_range);
      range = next_range;
      pages += kWarps;
      next_page = page_after_next;
    }
    attender.store_results(results_of(lane_.warp), heads_);
  }

  // Leaves the row's heads in shared memory, and its key and value in the cache too.
  __device__ void prepare_own_heads(const DecodeChunk& chunk, const Turner& turner) {
    constexpr int kRounds = ceil_div(kFirstQuery + kDecodeTileHeads, kWarps);
    const AttentionShape& shape = op_.shape;
    const auto is_wanted = [&](int index) {
      return index < kFirstQuery ? chunk.place >= 0 : index < kFirstQuery + heads_;
    };
    typename Turner::Vector vectors[kRounds] = {};
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int index = round * kWarps + lane_.warp;
      const int column =
          index < kFirstQuery
              ? shape.heads * shape.q_stride() + (index * shape.kv_heads + kv_head_) * kHeadSize
              : (first_head_ + index - kFirstQuery) * shape.q_stride();
      if (is_wanted(index)) vectors[round] = load_vector<kPerLane>(qkv_row(chunk.row) + column);
    }
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int index = round * kWarps + lane_.warp;
      if (!is_wanted(index)) continue;
      if (index != kValue)
        turner.apply(op_, index != kKey, vectors[round], shared_.turning[lane_.warp]);
      // Each tile of a large group stores the same bits.
      if (index < kFirstQuery)
        store_in_cache<Cached>(op_, chunk.place, index * shape.kv_heads + kv_head_, vectors[round]);
      store_vector(own_head(index), vectors[round]);
    }
  }

  __device__ void join_warps(int head) const {
    Floats sums{};
    float own_score = -INFINITY;
    if (chunk_.place >= 0) {
      const auto query = load_vector<kPerLane>(own_head(kFirstQuery + head));
      const auto key = load_vector<kPerLane>(own_head(kKey));
      const auto value = load_vector<kPerLane>(own_head(kValue));
      float product = 0;
#pragma unroll
      for (int at = 0; at < kPerLane; ++at) {
        product += widen(query.values[at]) * widen(key.values[at]);
        sums.values[at] = widen(value.values[at]);
      }
      own_score = warp_sum(product) * decode_.scale;
    }
    float largest = own_score;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp)
      largest = fmaxf(largest, results_of(warp)[head].largest);
    float weights = power_of_two(own_score - largest);
    sums.multiply(weights);
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      auto& result = results_of(warp)[head];
      const float weight = power_of_two(result.largest - largest);
      weights += weight * result.weights;
      sums.add(weight, Floats::at(result.sums + Turner::first_channel()));
    }
    sums.multiply(__fdividef(1, weights));
    if (chunk_.chunk_count == 1) {
      store_output(head, sums);
      return;
    }
    const int partial = partial_of(chunk_.chunk, head);
    Floats::at(decode_.partials.means + partial * kHeadSize + Turner::first_channel()) = sums;
    if (Turner::first_channel() == 0)
      decode_.partials.log_sums[partial] = largest + __log2f(weights);
  }

  __device__ int partial_of(int chunk, int head) const {
    return (chunk_.first_partial + chunk) * op_.shape.heads + first_head_ + head;
  }

  // The last arrival leaves the count at 0 for the next layer.
  __device__ bool is_last_to_finish() const {
    __syncthreads();
    bool is_last = false;
    if (threadIdx.x == 0) {
      const unsigned others = chunk_.chunk_count - 1;
      const int columns = op_.shape.kv_heads * decode_.head_tiles;
      is_last = count_arrival(decode_.arrivals + chunk_.first_partial * columns + column_,
                              others) == others;
    }
    return __syncthreads_or(is_last) != 0;
  }

  __device__ void store_output(int head, Floats means) const {
    if (op_.shape.is_gated) {
      const auto gates =
          load_vector<kPerLane>(qkv_row(chunk_.row) + (2 * (first_head_ + head) + 1) * kHeadSize);
#pragma unroll
      for (int at = 0; at < kPerLane; ++at) means.values[at] *= sigmoid(widen(gates.values[at]));
    }
    const int64_t row_head = int64_t{chunk_.row} * op_.shape.heads + first_head_ + head;
    store_vector(op_.output + row_head * kHeadSize + Turner::first_channel(), means.narrowed());
  }

  const Decode& decode_;
  const AttentionOp& op_;
  const DecodeChunk& chunk_;
  const Lane lane_{};
  const int column_;
  const int kv_head_;
  const int first_in_group_;
  const int heads_;
  const int first_head_;
  Shared& shared_;
};

template <typename Block, int kBlocksPerMultiprocessor>
__global__ __launch_bounds__(kThreads, kBlocksPerMultiprocessor) void decode_kernel(
    const __grid_constant__ Decode decode) {
  extern __shared__ __align__(128) std::byte decode_shared[];
  let_later_kernels_start();
  const unsigned columns = decode.op.shape.kv_heads * decode.head_tiles;
  const DecodeChunk chunk = decode.chunks[blockIdx.x / columns];
  // The first chunk is never padding, so this kernel still ends after the earlier ones.
  if (chunk.chunk_count == 0) return;
  auto& shared = *reinterpret_cast<typename Block::Shared*>(decode_shared);
  Block(decode, blockIdx.x % columns, shared).run(chunk);
}

struct Kernel {
  void (*function)(Decode);
  int (*shared_bytes)(int heads);
};

template <typename Cached, int kHeadSize>
Kernel kernel_of() {
  using Block = DecodeBlock<Cached, kHeadSize>;
  static_assert(Block::shared_bytes(kDecodeTileHeads) <= 48 * kKiB);
  return {decode_kernel<Block, decode_blocks_per_multiprocessor(kHeadSize)>, Block::shared_bytes};
}

template <typename Cached>
Kernel kernel_for(int head_size) {
  if (head_size == 64) return kernel_of<Cached, 64>();
  if (head_size == 128) return kernel_of<Cached, 128>();
  return kernel_of<Cached, 256>();
}

}  // namespace

void launch_decode_attention(const Queue& queue, const DeviceBatch& batch, const AttentionOp& op,
                             const PartialAttention& partials) {
  const DeviceCacheGroup& group = batch.groups[op.cache_group];
  const AttentionShape& shape = op.shape;
  const Decode decode{.op = op,
                      .chunks = group.decode_chunks.data(),
                      .pages = batch.pages,
                      .positions = batch.positions,
                      .arrivals = group.arrivals,
                      .partials = partials,
                      .group_heads = shape.heads / shape.kv_heads,
                      .head_tiles = decode_columns(shape) / shape.kv_heads,
                      .scale = score_scale(shape)};
  const Kernel kernel = shape.cache_format == CacheFormat::kFp8 ? kernel_for<Fp8>(shape.head_size)
                                                                : kernel_for<Bf16>(shape.head_size);
  launch(queue, kernel.function, group.decode_chunks.size() * decode_columns(shape), kThreads,
         kernel.shared_bytes(std::min(decode.group_heads, kDecodeTileHeads)), decode);
}

}  // namespace plimsoll::gpu
