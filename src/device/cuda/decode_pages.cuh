#pragma once

// One warp's attention over pages, for up to eight query heads of one row. Keys and values are the
// products' tall operand, so the scores come out as [token, head] and the sums as [channel, head].

#include "device/cuda/page_operands.cuh"
#include "device/cuda/partial_attention.cuh"

namespace plimsoll::gpu {

// Reads again each time, where the compiler would keep the words in registers.
__device__ inline uint4 reload_shared(const void* address) {
  uint4 words;
  asm volatile("ld.volatile.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "r"(shared_address(address))
               : "memory");
  return words;
}

// An 8 x 8 tile of bf16, of which lane 4r + c has row r at the columns from 2c.
__device__ inline uint32_t transpose_tile(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

template <typename Cached, int kHeadSize>
class PageAttender {
 public:
  using Page = PageOperands<kHeadSize * sizeof(Cached)>;

  // For one head, over the warp's pages.
  struct alignas(32) Result {
    float sums[kHeadSize];
    float largest;
    float weights;
  };

  // `query` is in shared memory: that of the head numbered as the lane's row.
  __device__ void score(const Page& page, const Bf16* query, float (&scores)[4]) const {
    constexpr int kPieceVectors = 16 / sizeof(Cached) / kVectorValues;
    float chains[2][4] = {};
#pragma unroll
    for (int step = 0; step < kHeadSize / kStepColumns; ++step) {
      const int piece = step / kPieceVectors;
      const int vector = step % kPieceVectors;
      const int channel = Page::key_byte(piece) / sizeof(Cached) + vector * kVectorValues;
      multiply_add(chains[step % 2], key_vector(page.key(0, piece), vector),
                   key_vector(page.key(1, piece), vector), reload_shared(query + channel));
    }
#pragma unroll
    for (int at = 0; at < 4; ++at) scores[at] = chains[0][at] + chains[1][at];
  }

  __device__ void add(const Page& page, float (&scores)[4], float scale, TokenRange range) {
    float decays[2];
#pragma unroll
    for (int head = 0; head < 2; ++head) {
      float& low = scores[head];
      float& high = scores[2 + head];
      low = range.has(Page::key_token(0)) ? low * scale : -INFINITY;
      high = range.has(Page::key_token(1)) ? high * scale : -INFINITY;
      float largest = fmaxf(largest_[head], fmaxf(low, high));
#pragma unroll
      for (int distance = kLanesPerRow; distance < kWarpThreads; distance *= 2)
        largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, distance));
      decays[head] = power_of_two(largest_[head] - largest);
      largest_[head] = largest;
      low = power_of_two(low - largest);
      high = power_of_two(high - largest);
      weights_[head] = weights_[head] * decays[head] + (low + high);
    }
    const uint32_t early = transpose_tile(narrow_pair(scores[0], scores[1]));
    const uint32_t late = transpose_tile(narrow_pair(scores[2], scores[3]));
#pragma unroll
    for (int piece = 0; piece < Page::kValuePieces; ++piece) {
      const typename Page::ValuePiece tokens[] = {page.value(0, piece), page.value(1, piece),
                                                  page.value(2, piece), page.value(3, piece)};
#pragma unroll
      for (int channel = 0; channel < kPieceChannels; channel += 2) {
        float (&sums)[4] = sums_[piece][channel / 2];
#pragma unroll
        for (int at = 0; at < 4; ++at) sums[at] *= decays[at % 2];
        multiply_add(sums, value_pair(tokens, channel), value_pair(tokens, channel + 1),
                     value_pair(tokens + 2, channel), value_pair(tokens + 2, channel + 1), early,
                     late);
      }
    }
  }

  __device__ void store_results(Result* results, int heads) const {
#pragma unroll
    for (int parity = 0; parity < 2; ++parity) {
      float weights = weights_[parity];
#pragma unroll
      for (int distance = kLanesPerRow; distance < kWarpThreads; distance *= 2)
        weights += __shfl_xor_sync(kAllLanes, weights, distance);
      const int head = 2 * Lane().column + parity;
      if (head >= heads) continue;
      Result& result = results[head];
#pragma unroll
      for (int piece = 0; piece < Page::kValuePieces; ++piece) {
        float* const sums = result.sums + Page::value_byte(piece) / sizeof(Cached);
#pragma unroll
        for (int channel = 0; channel < kPieceChannels; channel += 4) {
          const float* const low = sums_[piece][channel / 2];
          const float* const high = sums_[piece][channel / 2 + 1];
          FloatVector<4>::at(sums + channel) = {low[parity], low[2 + parity], high[parity],
                                                high[2 + parity]};
        }
      }
      if (Lane().row == 0) {
        result.largest = largest_[parity];
        result.weights = weights;
      }
    }
  }

 private:
  static constexpr bool kIsFp8 = std::is_same_v<Cached, Fp8>;
  static constexpr int kPieceChannels = Page::kValuePieceBytes / sizeof(Cached);

  // From the FP8 codes in bytes 1 and 3.
  __device__ static uint32_t widen_codes(uint32_t codes) {
    constexpr uint32_t kTwoToThe120 = 0x7b807b80U;  // the exponents' biases differ by that
    const uint32_t moved = (codes & 0x80008000U) | ((codes >> 4) & 0x07f007f0U);
    return bits_of(__hmul2(as_pair(moved), as_pair(kTwoToThe120)));
  }

  __device__ static uint4 key_vector(typename Page::KeyPiece piece, int vector) {
    if constexpr (kIsFp8) {
      const uint32_t first = piece.at[2 * vector];
      const uint32_t second = piece.at[2 * vector + 1];
      return {
          widen_codes(__byte_perm(first, 0, 0x1100)), widen_codes(__byte_perm(first, 0, 0x3322)),
          widen_codes(__byte_perm(second, 0, 0x1100)), widen_codes(__byte_perm(second, 0, 0x3322))};
    } else {
      return {piece.at[0], piece.at[1], piece.at[2], piece.at[3]};
    }
  }

  // One channel of two tokens.
  __device__ static uint32_t value_pair(const typename Page::ValuePiece* tokens, int channel) {
    const int byte = channel * sizeof(Cached);
    const uint32_t first = tokens[0].at[byte / 4];
    const uint32_t second = tokens[1].at[byte / 4];
    if constexpr (kIsFp8) {
      return widen_codes(__byte_perm(first, second, 0x4400 + byte % 4 * 0x1111));
    } else {
      return __byte_perm(first, second, 0x5410 + byte % 4 * 0x1111);
    }
  }

  // These are for the heads 2c and 2c + 1 of lane 4r + c.
  float sums_[Page::kValuePieces][kPieceChannels / 2][4] = {};
  float largest_[2] = {kLowestScore, kLowestScore};
  float weights_[2] = {};
};

}  // namespace plimsoll::gpu
