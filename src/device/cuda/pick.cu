// Scoring and sampling, with one block a row. Nothing is sorted: top_k and top_p are thresholds,
// found by narrowing a histogram, and noise then picks among what is left.

#include "device/cuda/kernel_tools.cuh"
#include "device/sampling_math.h"

namespace plimsoll::gpu {
namespace {

constexpr int kThreads = 1024;
constexpr int kRun = 4;  // logits in one load

struct Candidate {
  float value = -INFINITY;
  TokenId token = INT32_MAX;

  __device__ bool precedes(const Candidate& other) const {
    return value > other.value || (value == other.value && token < other.token);
  }
  __device__ void keep_best(const Candidate& other) {
    if (other.precedes(*this)) *this = other;
  }
};

__device__ Candidate warp_best(Candidate candidate) {
  for (int distance = kWarpThreads / 2; distance > 0; distance /= 2) {
    candidate.keep_best({__shfl_xor_sync(kAllLanes, candidate.value, distance),
                         __shfl_xor_sync(kAllLanes, candidate.token, distance)});
  }
  return candidate;
}

__device__ Candidate block_best(Candidate candidate) {
  __shared__ float values[kWarpThreads];
  __shared__ TokenId tokens[kWarpThreads];
  const unsigned lane = threadIdx.x % kWarpThreads;
  candidate = warp_best(candidate);
  __syncthreads();  // an earlier call may still be reading
  if (lane == 0) {
    values[threadIdx.x / kWarpThreads] = candidate.value;
    tokens[threadIdx.x / kWarpThreads] = candidate.token;
  }
  __syncthreads();
  return warp_best({values[lane], tokens[lane]});
}

struct Row {
  float* logits;
  int size;
  const uint32_t* mask = nullptr;  // the tokens that it bars are not visited

  // Visits this thread's share, with several loads in flight. Runs of four whose logits are all
  // below `floor` may be left out; `visit` may raise it.
  template <int kLoads = 2, typename Visit>
  __device__ void for_each(Visit&& visit, const float& floor = -INFINITY) const {
    const int misalignment = reinterpret_cast<uintptr_t>(logits) / sizeof(float) % kRun;
    const int head = min((kRun - misalignment) % kRun, size);
    const int runs = (size - head) / kRun;
    const auto* const vectors = reinterpret_cast<const float4*>(logits + head);
    const auto offer = [&](float value, TokenId token) {
      if (mask == nullptr || mask_allows(mask, token)) visit(Candidate{value, token});
    };
#pragma unroll 1
    for (int first = threadIdx.x; first < runs; first += kLoads * kThreads) {
      float4 loaded[kLoads];
#pragma unroll
      for (int at = 0; at < kLoads; ++at)
        loaded[at] = vectors[min(first + at * kThreads, runs - 1)];
#pragma unroll
      for (int at = 0; at < kLoads; ++at) {
        const float4 run = loaded[at];
        const bool is_low = run.x < floor && run.y < floor && run.z < floor && run.w < floor;
        if (first + at * kThreads >= runs || is_low) continue;
        const TokenId token = head + (first + at * kThreads) * kRun;
        offer(run.x, token);
        offer(run.y, token + 1);
        offer(run.z, token + 2);
        offer(run.w, token + 3);
      }
    }
    const TokenId loose = threadIdx.x < head ? threadIdx.x : threadIdx.x + runs * kRun;
    if (loose < size) offer(logits[loose], loose);
  }

  // A NaN counts as +inf, so that it is noticed.
  __device__ Candidate thread_best() const {
    Candidate best;
    for_each<4>(
        [&](Candidate next) {
          best.keep_best({isnan(next.value) ? INFINITY : next.value, next.token});
        },
        best.value);
    return best;
  }
};

__device__ void list_top(const Row& row, Candidate thread_best, float log_total, int count,
                         TokenLogprob* top) {
  for (int place = 0; place < min(count, row.size); ++place) {
    const Candidate winner = block_best(thread_best);
    if (winner.token != thread_best.token) continue;
    top[place] = {winner.token, winner.value - log_total};
    if (place + 1 == count) continue;
    thread_best = {};
    row.for_each([&](Candidate next) {
      if (winner.precedes(next)) thread_best.keep_best(next);
    });
  }
}

// Applies a pick's edits, and can undo them: each edit's bias is left holding the logit it changed.
class Edits {
 public:
  __device__ Edits(const Row& row, const Pick& pick, LogitEdit* edits, const TokenId* slots)
      : row_(row), edits_(edits + pick.first_edit), count_(pick.edit_count) {
    const TokenId uncounted = pick.slot_is_uncounted != 0 ? slots[pick.slot] : Pick::kNone;
    __syncthreads();
    bool has_counted = false;
    for (int index = threadIdx.x; index < count_; index += kThreads) {
      const LogitEdit edit = edits_[index];
      has_counted |= edit.token == uncounted;
      edits_[index].bias = apply(edit.token == uncounted ? counted_once_more(edit) : edit, pick);
    }
    if (__syncthreads_or(has_counted) == 0 && uncounted != Pick::kNone && threadIdx.x == 0) {
      extra_ = {apply({uncounted, 1}, pick), uncounted};
    }
    __syncthreads();
  }

  __device__ void undo() const {
    __syncthreads();
    for (int index = threadIdx.x; index < count_; index += kThreads) {
      row_.logits[edits_[index].token] = edits_[index].bias;
    }
    if (extra_.token < row_.size) row_.logits[extra_.token] = extra_.value;
    __syncthreads();
  }

 private:
  __device__ float apply(const LogitEdit& edit, const Pick& pick) const {
    const float logit = row_.logits[edit.token];
    row_.logits[edit.token] = edited_logit(logit, edit, pick);
    return logit;
  }

  Row row_;
  LogitEdit* edits_;
  int count_;
  Candidate extra_;
};

// How far each token lies below the best after temperature, as a 32-bit key that rises with it.
struct Gaps {
  static constexpr uint32_t kHopeless = UINT32_MAX;

  Row row;
  float best;
  float temperature;

  __device__ static uint32_t key_of(float gap) {
    return __float2uint_rz(gap * (0x1p32F / kHopelessLogitGap));  // saturates
  }

  template <typename Visit>
  __device__ void for_each_within(uint32_t last_key, Visit&& visit) const {
    const float coldness = 1 / temperature;
    row.for_each([&](Candidate next) {
      const float gap = (best - next.value) * coldness;
      if (key_of(gap) <= last_key) visit(next.token, gap, key_of(gap));
    });
  }
};

constexpr int kBins = 2048;

struct Crossing {
  uint32_t bin;  // kBins: the target is never reached
  uint32_t weight_before;
};

// The first bin at which the running weight reaches `target`. One warp finds it.
__device__ Crossing find_crossing(const uint32_t* bins, uint32_t target) {
  constexpr int kBinsPerLane = kBins / kWarpThreads;
  __shared__ Crossing crossing;
  if (threadIdx.x < kWarpThreads) {
    const int first = threadIdx.x * kBinsPerLane;
    uint32_t own = 0;
    for (int at = 0; at < kBinsPerLane; ++at)
      own += bins[first + (at + threadIdx.x) % kBinsPerLane];
    uint32_t through = own;
    for (unsigned distance = 1; distance < kWarpThreads; distance *= 2) {
      const uint32_t earlier = __shfl_up_sync(kAllLanes, through, distance);
      if (threadIdx.x >= distance) through += earlier;
    }
    if (threadIdx.x == kWarpThreads - 1 && through < target) crossing = {kBins, 0};
    if (Crossing found{static_cast<uint32_t>(first), through - own};
        found.weight_before < target && through >= target) {
      while (found.weight_before + bins[found.bin] < target)
        found.weight_before += bins[found.bin++];
      crossing = found;
    }
  }
  __syncthreads();
  return crossing;
}

// The smallest key up to which the tokens weigh `target`, or last_key if they never do. Weights
// are whole numbers, so their sum does not depend on the order of the threads.
template <typename Weigh>
__device__ uint32_t find_threshold(const Gaps& gaps, uint32_t last_key, uint32_t target,
                                   Weigh weigh) {
  __shared__ uint32_t bins[kBins];
  uint32_t first_key = 0;
  for (int known_bits = 0; known_bits < 32; known_bits += 11) {
    const int shift = max(32 - known_bits - 11, 0);
    __syncthreads();
    for (int bin = threadIdx.x; bin < kBins; bin += kThreads) bins[bin] = 0;
    __syncthreads();
    gaps.for_each_within(last_key, [&](TokenId, float gap, uint32_t key) {
      if (key < first_key) return;
      if (const uint32_t weight = weigh(gap)) atomicAdd(&bins[(key - first_key) >> shift], weight);
    });
    __syncthreads();
    const Crossing crossing = find_crossing(bins, target);
    if (crossing.bin == kBins) break;
    first_key += crossing.bin << shift;
    last_key = min(last_key, first_key + ((1U << shift) - 1));
    target -= crossing.weight_before;
  }
  return last_key;
}

__device__ TokenId sample(const Gaps& gaps, const Pick& pick) {
  uint32_t last_key = Gaps::kHopeless - 1;
  if (pick.min_p > 0) last_key = min(last_key, Gaps::key_of(-logf(pick.min_p)));
  if (pick.top_k > 0 && pick.top_k < gaps.row.size) {
    last_key = find_threshold(gaps, last_key, pick.top_k, [](float) { return 1U; });
  }
  if (pick.top_p < 1) {
    constexpr float kWholeWeight = 0x1p31F;
    float total = 0;
    gaps.for_each_within(last_key, [&](TokenId, float gap, uint32_t) { total += __expf(-gap); });
    const float scale = kWholeWeight / block_sum(total);
    last_key = find_threshold(gaps, last_key, max(__float2uint_rn(pick.top_p * kWholeWeight), 1U),
                              [scale](float gap) { return __float2uint_rn(__expf(-gap) * scale); });
  }
  const uint64_t key = noise_key(pick);
  Candidate best;
  gaps.for_each_within(last_key, [&](TokenId token, float gap, uint32_t) {
    best.keep_best({gumbel_noise(key, token) - gap, token});
  });
  return block_best(best).token;
}

__global__ __launch_bounds__(kThreads) void pick_kernel(const PickOp op, const Pick* picks,
                                                        LogitEdit* all_edits, const uint32_t* masks,
                                                        TokenId* slots, PickResult* results) {
  const Pick& pick = picks[op.first_pick + blockIdx.x];
  PickResult& result = results[op.first_pick + blockIdx.x];
  const Row row{op.logits + int64_t{blockIdx.x} * op.vocabulary_size, op.vocabulary_size};
  wait_for_earlier_kernels();
  if (pick.row == Pick::kNone) return;

  const Candidate thread_best = row.thread_best();
  Candidate best = block_best(thread_best);
  const bool has_logprobs = pick.top_count != Pick::kNone && isfinite(best.value);
  float log_total = 0;
  if (has_logprobs) {
    float total = 0;
    row.for_each([&](Candidate next) { total += __expf(next.value - best.value); });
    log_total = best.value + logf(block_sum(total));
    list_top(row, thread_best, log_total, pick.top_count, result.top);
  }

  TokenId token = pick.known_token;
  if (token == Pick::kNone && isfinite(best.value)) {
    const Edits edits(row, pick, all_edits, slots);
    Row allowed = row;
    if (pick.first_mask_word != Pick::kNone) allowed.mask = masks + pick.first_mask_word;
    if (pick.edit_count > 0 || pick.slot_is_uncounted != 0 || allowed.mask != nullptr) {
      best = block_best(allowed.thread_best());
    }
    const bool is_greedy = pick.temperature == 0 || !isfinite(best.value);
    token = is_greedy ? best.token : sample({allowed, best.value, pick.temperature}, pick);
    if (has_logprobs) edits.undo();
  }
  if (!isfinite(best.value)) token = PickResult::kNotFinite;

  float logit = 0;
  int larger = 0;
  if (has_logprobs && token != PickResult::kNotFinite) {
    logit = row.logits[token];
    row.for_each([&](Candidate next) { larger += next.value > logit ? 1 : 0; });
    larger = block_sum(larger);
  }
  if (threadIdx.x != 0) return;
  result.token = token;
  result.logprob = logit - log_total;
  result.rank = larger + 1;
  if (pick.slot != Pick::kNone) slots[pick.slot] = max(token, 0);
}

}  // namespace

void launch_pick(const Queue& queue, const DeviceBatch& batch, const PickOp& op) {
  launch(queue, pick_kernel, op.pick_count, kThreads, 0, op, batch.picks, batch.edits, batch.masks,
         batch.slots, batch.results);
}

}  // namespace plimsoll::gpu
