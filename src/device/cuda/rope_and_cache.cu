// All that comes between the qkv product and attention, with one warp a head. A page holds its
// keys, then its values, each as [kv_heads, kBlockTokens, head_size].

#include "base/arithmetic.h"
#include "device/cuda/kernel_tools.cuh"

namespace plimsoll::gpu {
namespace {

constexpr int kWarps = 4;

// The library's sincosf needs a stack for large angles, and a stack makes the context grow.
__device__ void sine_and_cosine(float radians, float& sine, float& cosine) {
  constexpr float kTurnHigh = 6.2831854820251465F;
  constexpr float kTurnLow = -1.7484555e-7F;
  const float turns = rintf(radians / kTurnHigh);
  __sincosf(fmaf(-turns, kTurnLow, fmaf(-turns, kTurnHigh, radians)), &sine, &cosine);
}

// turned = own * channel + other * its partner channel.
struct Turn {
  float own = 1;
  float other = 0;
  int partner = 0;
};

__device__ Turn turn_of(const Rotary& rotary, const Position* position, int channel) {
  if (channel >= 2 * rotary.pair_count) return {1, 0, channel};
  const bool is_first = channel < rotary.pair_count;
  const RotaryPair pair = rotary.pairs[is_first ? channel : channel - rotary.pair_count];
  float sine = 0;
  float cosine = 0;
  sine_and_cosine(
      __fmul_rn(static_cast<float>(position->axes[pair.axis]), pair.radians_per_position), sine,
      cosine);
  return {cosine * rotary.scale, (is_first ? -sine : sine) * rotary.scale,
          is_first ? channel + rotary.pair_count : channel - rotary.pair_count};
}

// `shared` is the warp's own room for one head.
template <int kPerLane>
__device__ void normalise_and_turn(Bf16Vector<kPerLane>& vector, RmsNorm norm,
                                   const Turn (&turns)[kPerLane], float* shared) {
  const int first_channel = threadIdx.x * kPerLane;
  float values[kPerLane];
  float squares = 0;
#pragma unroll
  for (int at = 0; at < kPerLane; ++at) {
    values[at] = widen(vector.values[at]);
    squares += values[at] * values[at];
  }
  if (norm.weight != nullptr) {
    const float scale = rsqrtf(warp_sum(squares) / (kPerLane * kWarpThreads) + norm.epsilon);
#pragma unroll
    for (int at = 0; at < kPerLane; ++at)
      values[at] *= scale * (norm.offset + widen(norm.weight[first_channel + at]));
  }
  __syncwarp();
#pragma unroll
  for (int at = 0; at < kPerLane; ++at) shared[first_channel + at] = values[at];
  __syncwarp();
#pragma unroll
  for (int at = 0; at < kPerLane; ++at) {
    vector.values[at] =
        narrow(turns[at].own * values[at] + turns[at].other * shared[turns[at].partner]);
  }
}

template <int kCount>
__device__ void store_as_fp8(std::byte* address, const Bf16Vector<kCount>& vector) {
  struct alignas(kCount) Fp8Vector {
    Fp8 values[kCount];
  } rounded;
#pragma unroll
  for (int at = 0; at < kCount; ++at) rounded.values[at] = to_fp8(widen(vector.values[at]));
  *reinterpret_cast<Fp8Vector*>(address) = rounded;
}

template <int kHeadSize>
__global__ void rope_and_cache_kernel(const AttentionOp op, const Position* positions,
                                      const int32_t* row_places) {
  constexpr int kPerLane = kHeadSize / kWarpThreads;
  __shared__ float shared[kWarps][kHeadSize];
  const int row = blockIdx.x;
  const int first_channel = threadIdx.x * kPerLane;
  const int32_t place = row_places[row];
  Turn turns[kPerLane];
#pragma unroll
  for (int at = 0; at < kPerLane; ++at)
    turns[at] = turn_of(op.rotary, positions + row, first_channel + at);
  wait_for_earlier_kernels();
  if (place < 0) return;

  const int heads = op.shape.heads;
  const int kv_heads = op.shape.kv_heads;
  const int all_heads = heads + 2 * kv_heads;
  const int64_t page_start =
      int64_t{place / kBlockTokens} * 2 * kv_heads * kBlockTokens * kHeadSize;
  Bf16* const row_values = op.qkv + int64_t{row} * op.shape.qkv_width() + first_channel;
  for (int head = blockIdx.y * kWarps + threadIdx.y; head < all_heads; head += gridDim.y * kWarps) {
    const int earlier_gates = op.shape.is_gated ? min(head, heads) : 0;
    Bf16* const source = row_values + (head + earlier_gates) * kHeadSize;
    Bf16Vector<kPerLane> vector = load_vector<kPerLane>(source);
    if (head < heads + kv_heads) {
      const RmsNorm norm{head < heads ? op.q_norm.weight : op.k_norm.weight,
                         head < heads ? op.q_norm.epsilon : op.k_norm.epsilon,
                         head < heads ? op.q_norm.offset : op.k_norm.offset};
      normalise_and_turn(vector, norm, turns, shared[threadIdx.y]);
    }
    const int cached_row = (head - heads) * kBlockTokens + place % kBlockTokens;
    const int64_t cached = page_start + cached_row * kHeadSize + first_channel;
    if (head < heads) {
      store_vector(source, vector);
    } else if (op.shape.cache_format == CacheFormat::kFp8) {
      store_as_fp8(op.pages + cached, vector);
    } else {
      store_vector(reinterpret_cast<Bf16*>(op.pages) + cached, vector);
    }
  }
}

}  // namespace

void launch_rope_and_cache(const Queue& queue, const DeviceBatch& batch, const AttentionOp& op) {
  // With many rows, a warp uses its sines for several heads; with few, latency matters more.
  constexpr int kManyRows = 128;
  const int heads_per_warp = op.rows > kManyRows ? 4 : 1;
  const dim3 grid(op.rows,
                  ceil_div(op.shape.heads + 2 * op.shape.kv_heads, kWarps * heads_per_warp));
  auto kernel = rope_and_cache_kernel<256>;
  if (op.shape.head_size == 64) kernel = rope_and_cache_kernel<64>;
  if (op.shape.head_size == 128) kernel = rope_and_cache_kernel<128>;
  launch(queue, kernel, grid, dim3(kWarpThreads, kWarps), 0, op, batch.positions,
         batch.groups[op.cache_group].row_places);
}

}  // namespace plimsoll::gpu
