// Attention within windows and pictures, with a running softmax and no matrix of scores. A block
// has one head of a tile of rows, whatever spans they belong to, and walks through all the keys
// that any of them sees. Each warp has two strips of 16 rows, so a key read from shared memory
// serves twice.

#include <cfloat>

#include "base/arithmetic.h"
#include "device/cuda/kernel_tools.cuh"

namespace plimsoll::gpu {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpThreads;
constexpr int kStripRows = 16;
constexpr int kTileKeys = 64;
constexpr int kStages = 2;

// `kChannels` is the head's size, rounded up to the tensor cores' 16.
template <int kChannels>
struct Tiling {
  static constexpr int kStrips = kChannels <= 80 ? 2 : 1;  // as far as the registers go
  static constexpr int kWarpRows = kStrips * kStripRows;
  static constexpr int kRows = kWarps * kWarpRows;
  static constexpr int kSteps = kChannels / 16;
  // An odd number of 16-byte pieces, so that eight rows lie in different banks.
  static constexpr int kStride = kChannels + kVectorValues;
  static constexpr int kSharedBytes = (kRows + 2 * kStages * kTileKeys) * kStride * sizeof(Bf16);
};

// One warp a row, and one lane a pair of channels, whose angle serves every head.
__global__ void turn_kernel(const PatchAttentionOp op) {
  wait_for_earlier_kernels();
  const int64_t row = int64_t{blockIdx.x} * kWarps + threadIdx.x / kWarpThreads;
  if (row >= op.rows) return;
  const int pair_count = op.rotary.pair_count;
  for (int pair = threadIdx.x % kWarpThreads; pair < pair_count; pair += kWarpThreads) {
    const RotaryPair turn = op.rotary.pairs[pair];
    const int position = turn.axis == 1 ? op.patches[row].row : op.patches[row].column;
    float sine = 0;
    float cosine = 0;
    // sincosf() would need a stack, for arguments far larger than these.
    sincospif(position * turn.radians_per_position * 0.318309886F, &sine, &cosine);
    Bf16* channel = op.qkv + row * 3 * op.heads * op.head_size + pair;
#pragma unroll 8
    for (int head = 0; head < 2 * op.heads; ++head, channel += op.head_size) {
      const float first = widen(channel[0]);
      const float second = widen(channel[pair_count]);
      channel[0] = narrow(first * cosine - second * sine);
      channel[pair_count] = narrow(second * cosine + first * sine);
    }
  }
}

// Starts fetching rows of one head's q, k or v. Those from `end_row` on, and the padding, are
// zeros.
template <int kChannels, int kRows>
__device__ void fetch_rows(const PatchAttentionOp& op, int part, int first_row, int end_row,
                           Bf16* to) {
  constexpr int kRowPieces = kChannels / kVectorValues;
  const int64_t width = op.heads * op.head_size;
  const Bf16* const head = op.qkv + part * width + blockIdx.y * op.head_size;
#pragma unroll
  for (int piece = threadIdx.x; piece < kRows * kRowPieces; piece += kThreads) {
    const int row = piece / kRowPieces;
    const int channel = piece % kRowPieces * kVectorValues;
    const bool exists = first_row + row < end_row && channel < op.head_size;
    start_copy(to + row * Tiling<kChannels>::kStride + channel,
               exists ? head + 3 * width * (first_row + row) + channel : head, exists);
  }
}

__device__ RowSpan seen_by(const PatchAttentionOp& op, int row) {
  const Patch& patch = op.patches[min(row, op.rows - 1)];
  return op.is_windowed ? patch.window : patch.picture;
}

// A warp's rows. A lane has two of each strip: its own, and the one 8 further on.
template <int kChannels>
class WarpRows {
  using T = Tiling<kChannels>;
  static constexpr int kKeyTiles = kTileKeys / kTileRows;
  using Scores = float[T::kStrips][kKeyTiles][4];

 public:
  __device__ WarpRows(const PatchAttentionOp& op, int first_row)
      : first_row_(first_row),
        first_seen_(seen_by(op, first_row)),
        last_seen_(seen_by(op, first_row + T::kWarpRows - 1)),
        scale_(1.44269504F * rsqrtf(static_cast<float>(op.head_size))) {
#pragma unroll
    for (auto& strip : largest_) strip[0] = strip[1] = -FLT_MAX / 2;
  }

  __device__ void attend(const PatchAttentionOp& op, const Bf16* queries, const Bf16* keys,
                         const Bf16* values, int first_key) {
    if (first_key >= last_seen_.end || first_key + kTileKeys <= first_seen_.first) return;
    Scores scores = {};
    score(queries, keys, scores);
    if (first_key < last_seen_.first || first_key + kTileKeys > first_seen_.end) {
      hide_unseen(op, first_key, scores);
    }
    weigh(scores);
    add_values(values, scores);
  }

  __device__ void store(const PatchAttentionOp& op) const {
    const Lane lane;
#pragma unroll
    for (int half = 0; half < 2 * T::kStrips; ++half) {
      const float scale = 1 / warp_sum<kLanesPerRow>(weight_sums_[half / 2][half % 2]);
      const int64_t row = first_row_ + half * kTileRows + lane.row;
      Bf16* const to = op.output + (row * op.heads + blockIdx.y) * op.head_size + 2 * lane.column;
#pragma unroll
      for (int tile = 0; tile < 2 * T::kSteps; ++tile) {
        if (row >= op.rows || tile * kTileRows >= op.head_size) continue;
        const float (&sums)[4] = sums_[half / 2][tile];
        *reinterpret_cast<uint32_t*>(to + tile * kTileRows) =
            narrow_pair(sums[half % 2 * 2] * scale, sums[half % 2 * 2 + 1] * scale);
      }
    }
  }

 private:
  __device__ static void score(const Bf16* queries, const Bf16* keys, Scores& scores) {
    const int lane = threadIdx.x % kWarpThreads;
    queries += lane % 16 * T::kStride + lane / 16 * 8;
    keys += (lane % 8 + lane / 16 * 8) * T::kStride + lane / 8 % 2 * 8;
#pragma unroll
    for (int step = 0; step < T::kSteps; ++step) {
      uint4 q[T::kStrips];
#pragma unroll
      for (int strip = 0; strip < T::kStrips; ++strip) {
        q[strip] = load_tiles(queries + strip * kStripRows * T::kStride + 16 * step);
      }
#pragma unroll
      for (int tile = 0; tile < kKeyTiles; tile += 2) {
        const uint4 k = load_tiles(keys + tile * kTileRows * T::kStride + 16 * step);
#pragma unroll
        for (int strip = 0; strip < T::kStrips; ++strip) {
          const uint4 a = q[strip];
          multiply_add(scores[strip][tile], a.x, a.y, a.z, a.w, k.x, k.y);
          multiply_add(scores[strip][tile + 1], a.x, a.y, a.z, a.w, k.z, k.w);
        }
      }
    }
  }

  __device__ void hide_unseen(const PatchAttentionOp& op, int first_key, Scores& scores) const {
    const Lane lane;
#pragma unroll
    for (int half = 0; half < 2 * T::kStrips; ++half) {
      const RowSpan seen = seen_by(op, first_row_ + half * kTileRows + lane.row);
#pragma unroll
      for (int at = 0; at < 2 * kKeyTiles; ++at) {
        const int key = first_key + at / 2 * kTileRows + 2 * lane.column + at % 2;
        if (key < seen.first || key >= seen.end) {
          scores[half / 2][at / 2][half % 2 * 2 + at % 2] = -INFINITY;
        }
      }
    }
  }

  // Turns scores into weights, and moves each row's running softmax on.
  __device__ void weigh(Scores& scores) {
#pragma unroll
    for (int half = 0; half < 2 * T::kStrips; ++half) {
      const int strip = half / 2;
      const int first = half % 2 * 2;
      float& largest = largest_[strip][half % 2];
      float next = largest;
#pragma unroll
      for (const auto& tile : scores[strip])
        next = fmaxf(next, fmaxf(tile[first], tile[first + 1]));
      next = fmaxf(next, __shfl_xor_sync(kAllLanes, next, 1));
      next = fmaxf(next, __shfl_xor_sync(kAllLanes, next, 2));
      const float rescale = quick_exp2((largest - next) * scale_);
      largest = next;
      const float offset = -next * scale_;
      float sum = weight_sums_[strip][half % 2] * rescale;
#pragma unroll
      for (auto& tile : scores[strip]) {
        tile[first] = quick_exp2(fmaf(tile[first], scale_, offset));
        tile[first + 1] = quick_exp2(fmaf(tile[first + 1], scale_, offset));
        sum += tile[first] + tile[first + 1];
      }
      weight_sums_[strip][half % 2] = sum;
#pragma unroll
      for (auto& tile : sums_[strip]) {
        tile[first] *= rescale;
        tile[first + 1] *= rescale;
      }
    }
  }

  __device__ void add_values(const Bf16* values, const Scores& weights) {
    const int lane = threadIdx.x % kWarpThreads;
    values += lane % 16 * T::kStride + lane / 16 * 8;
#pragma unroll
    for (int tile = 0; tile < kKeyTiles; tile += 2) {
      uint4 p[T::kStrips];
#pragma unroll
      for (int strip = 0; strip < T::kStrips; ++strip) {
        const float (&near)[4] = weights[strip][tile];
        const float (&far)[4] = weights[strip][tile + 1];
        p[strip] = {narrow_pair(near[0], near[1]), narrow_pair(near[2], near[3]),
                    narrow_pair(far[0], far[1]), narrow_pair(far[2], far[3])};
      }
#pragma unroll
      for (int step = 0; step < T::kSteps; ++step) {
        const uint4 v = load_tiles_transposed(values + tile * kTileRows * T::kStride + 16 * step);
#pragma unroll
        for (int strip = 0; strip < T::kStrips; ++strip) {
          const uint4 a = p[strip];
          multiply_add(sums_[strip][2 * step], a.x, a.y, a.z, a.w, v.x, v.y);
          multiply_add(sums_[strip][2 * step + 1], a.x, a.y, a.z, a.w, v.z, v.w);
        }
      }
    }
  }

  __device__ static float quick_exp2(float x) {
    float power = 0;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
  }

  const int first_row_;
  // Spans never fall, so these two bound those of the rows between.
  const RowSpan first_seen_;
  const RowSpan last_seen_;
  const float scale_;  // to powers of two
  float sums_[T::kStrips][2 * T::kSteps][4] = {};
  float weight_sums_[T::kStrips][2] = {};  // of this lane's keys
  float largest_[T::kStrips][2];
};

template <int kChannels>
__global__ void __launch_bounds__(kThreads, 2) attend_kernel(const PatchAttentionOp op) {
  using T = Tiling<kChannels>;
  constexpr int kTileValues = kTileKeys * T::kStride;
  extern __shared__ uint4 shared_words[];
  Bf16* const queries = reinterpret_cast<Bf16*>(shared_words);
  Bf16* const stages = queries + T::kRows * T::kStride;

  wait_for_earlier_kernels();
  const int first_row = blockIdx.x * T::kRows;
  const int first_key = seen_by(op, first_row).first;
  const int end_key = seen_by(op, first_row + T::kRows - 1).end;
  const auto fetch_keys = [&](int key, int stage) {
    Bf16* const to = stages + 2 * stage * kTileValues;
    fetch_rows<kChannels, kTileKeys>(op, 1, key, end_key, to);
    fetch_rows<kChannels, kTileKeys>(op, 2, key, end_key, to + kTileValues);
  };
  fetch_rows<kChannels, T::kRows>(op, 0, first_row, op.rows, queries);
  fetch_keys(first_key, 0);

  const int warp_row = threadIdx.x / kWarpThreads * T::kWarpRows;
  WarpRows<kChannels> rows(op, first_row + warp_row);
  for (int key = first_key, stage = 0; key < end_key; key += kTileKeys, stage ^= 1) {
    // After this barrier one stage is whole, and no warp still reads the other.
    wait_for_copies();
    __syncthreads();
    if (key + kTileKeys < end_key) fetch_keys(key + kTileKeys, stage ^ 1);
    const Bf16* const keys = stages + 2 * stage * kTileValues;
    rows.attend(op, queries + warp_row * T::kStride, keys, keys + kTileValues, key);
  }
  rows.store(op);
}

template <typename Use>
void with_channels(int head_size, const Use& use) {
  if (head_size <= 64) return use(std::integral_constant<int, 64>());
  if (head_size <= 80) return use(std::integral_constant<int, 80>());
  use(std::integral_constant<int, 128>());
}

}  // namespace

void prepare_patch_attention(int head_size) {
  with_channels(head_size, [](auto channels) {
    constexpr int kChannels = decltype(channels)::value;
    allow_shared_bytes(attend_kernel<kChannels>, Tiling<kChannels>::kSharedBytes);
  });
}

void launch_patch_attention(const Queue& queue, const PatchAttentionOp& op) {
  if (op.rotary.pair_count > 0)
    launch(queue, turn_kernel, ceil_div(op.rows, kWarps), kThreads, 0, op);
  with_channels(op.head_size, [&](auto channels) {
    constexpr int kChannels = decltype(channels)::value;
    using T = Tiling<kChannels>;
    launch(queue, attend_kernel<kChannels>, dim3(ceil_div(op.rows, T::kRows), op.heads), kThreads,
           T::kSharedBytes, op);
  });
}

}  // namespace plimsoll::gpu
