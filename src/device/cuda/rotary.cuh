#pragma once

// What happens to a head between the qkv product and attention. A warp has the head, and each lane
// some neighbouring channels. A page holds its keys, then its values, each as
// [kv_heads, kBlockTokens, head_size].

#include "device/cuda/kernel_tools.cuh"

namespace plimsoll::gpu {

// The library's sincosf needs a stack for large angles, and a stack makes the context grow.
__device__ inline void sine_and_cosine(float radians, float& sine, float& cosine) {
  constexpr float kTurnHigh = 6.2831854820251465F;
  constexpr float kTurnLow = -1.7484555e-7F;
  const float turns = rintf(radians * (1 / kTurnHigh));
  __sincosf(fmaf(-turns, kTurnLow, fmaf(-turns, kTurnHigh, radians)), &sine, &cosine);
}

// Normalises and turns the heads of one row. Making one reads only weights and the batch.
template <int kHeadSize>
class HeadTurner {
 public:
  static constexpr int kPerLane = kHeadSize / kWarpThreads;
  using Vector = Bf16Vector<kPerLane>;

  __device__ static int first_channel() { return threadIdx.x % kWarpThreads * kPerLane; }

  __device__ HeadTurner(const AttentionOp& op, const Position& position) {
    const int pair_count = op.rotary.pair_count;
    const Position axes = position;
    if (op.q_norm.weight != nullptr)
      q_weights_ = load_vector<kPerLane>(op.q_norm.weight + first_channel());
    if (op.k_norm.weight != nullptr)
      k_weights_ = load_vector<kPerLane>(op.k_norm.weight + first_channel());
    RotaryPair pairs[kPerLane];
#pragma unroll
    for (int at = 0; at < kPerLane; ++at) {
      const int channel = first_channel() + at;
      if (channel < 2 * pair_count)
        pairs[at] = op.rotary.pairs[channel < pair_count ? channel : channel - pair_count];
    }
#pragma unroll
    for (int at = 0; at < kPerLane; ++at) {
      const int channel = first_channel() + at;
      const int axis = pairs[at].axis;
      const int steps = axis == 0 ? axes.axes[0] : axis == 1 ? axes.axes[1] : axes.axes[2];
      float sine = 0;
      float cosine = 0;
      sine_and_cosine(__fmul_rn(static_cast<float>(steps), pairs[at].radians_per_position), sine,
                      cosine);
      const float scale = op.rotary.scale;
      if (channel < pair_count) {
        turns_[at] = {cosine * scale, -sine * scale, channel + pair_count};
      } else if (channel < 2 * pair_count) {
        turns_[at] = {cosine * scale, sine * scale, channel - pair_count};
      } else {
        turns_[at] = {1, 0, channel};
      }
    }
  }

  // `shared` is the warp's own room for one head.
  __device__ void apply(const AttentionOp& op, bool is_query, Vector& vector, float* shared) const {
    float values[kPerLane];
    float squares = 0;
#pragma unroll
    for (int at = 0; at < kPerLane; ++at) {
      values[at] = widen(vector.values[at]);
      squares += values[at] * values[at];
    }
    if ((is_query ? op.q_norm.weight : op.k_norm.weight) != nullptr) {
      const float epsilon = is_query ? op.q_norm.epsilon : op.k_norm.epsilon;
      const float offset = is_query ? op.q_norm.offset : op.k_norm.offset;
      const float scale = rsqrtf(warp_sum(squares) / kHeadSize + epsilon);
#pragma unroll
      for (int at = 0; at < kPerLane; ++at) {
        const float weight = is_query ? widen(q_weights_.values[at]) : widen(k_weights_.values[at]);
        values[at] *= scale * (offset + weight);
      }
    }
    __syncwarp();
#pragma unroll
    for (int at = 0; at < kPerLane; ++at) shared[banked(first_channel() + at)] = values[at];
    __syncwarp();
#pragma unroll
    for (int at = 0; at < kPerLane; ++at) {
      const Turn& turn = turns_[at];
      vector.values[at] = narrow(turn.own * values[at] + turn.other * shared[banked(turn.partner)]);
    }
  }

 private:
  // turned = own * channel + other * its partner channel.
  struct Turn {
    float own;
    float other;
    int partner;
  };

  // Gives each lane a bank of its own.
  __device__ static unsigned banked(unsigned channel) {
    return channel % kPerLane * kWarpThreads + channel / kPerLane;
  }

  Turn turns_[kPerLane];
  Vector q_weights_{};
  Vector k_weights_{};
};

// Stores a lane's part of a key, or of a value for `cached_head` from kv_heads on, and leaves in
// `vector` what the cache now holds.
template <typename Cached, int kPerLane>
__device__ void store_in_cache(const AttentionOp& op, int place, int cached_head,
                               Bf16Vector<kPerLane>& vector) {
  struct alignas(kPerLane * sizeof(Cached)) CachedVector {
    Cached values[kPerLane];
  } cached;
#pragma unroll
  for (int at = 0; at < kPerLane; ++at) {
    if constexpr (std::is_same_v<Cached, Fp8>) {
      cached.values[at] = to_fp8(widen(vector.values[at]));
      vector.values[at] = narrow(to_float(cached.values[at]));
    } else {
      cached.values[at] = vector.values[at];
    }
  }
  const int64_t head = int64_t{place / kBlockTokens} * 2 * op.shape.kv_heads + cached_head;
  const int64_t token = head * kBlockTokens + place % kBlockTokens;
  reinterpret_cast<CachedVector*>(op.pages)[token * kWarpThreads + threadIdx.x % kWarpThreads] =
      cached;
}

}  // namespace plimsoll::gpu
