#include "device/cpu/sampling.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "device/sampling_math.h"

// A token's gap is how far it lies below the best one, after temperature. Every filter keeps the
// tokens up to some gap.

namespace plimsoll::cpu {
namespace {

// The smallest gap at which the weights of the tokens up to it reach target(their total), or
// `limit` if they never do. Gaps are not negative, so they order as their bits do, and three
// histograms find it exactly.
template <typename Weight, typename Target>
float gap_reaching(std::span<const float> gaps, float limit, Weight weight, Target target) {
  constexpr int kDigitBits = 11;
  constexpr uint32_t kDigitMask = (1U << kDigitBits) - 1;
  const auto limit_bits = std::bit_cast<uint32_t>(limit);
  uint32_t low_bits = 0;
  uint32_t high_bits = limit_bits;
  uint64_t wanted = 0;
  for (int shift = 2 * kDigitBits; shift >= 0; shift -= kDigitBits) {
    std::array<uint64_t, kDigitMask + 1> weights{};
    for (const float gap : gaps) {
      const auto bits = std::bit_cast<uint32_t>(gap);
      if (bits - low_bits <= high_bits - low_bits) {
        weights[(bits >> shift) & kDigitMask] += weight(gap);
      }
    }
    if (shift == 2 * kDigitBits) {
      const uint64_t total = std::accumulate(weights.begin(), weights.end(), uint64_t{0});
      wanted = std::max<uint64_t>(target(total), 1);
      if (wanted > total) return limit;
    }
    uint32_t digit = 0;
    for (; weights[digit] < wanted; ++digit) wanted -= weights[digit];
    low_bits |= digit << shift;
    high_bits = std::min(low_bits + (1U << shift) - 1, limit_bits);
  }
  return std::bit_cast<float>(low_bits);
}

float largest_kept_gap(std::span<const float> gaps, const Pick& pick) {
  float limit = kHopelessLogitGap;
  if (pick.min_p > 0) limit = std::min(limit, pick.min_p < 1 ? -std::log(pick.min_p) : 0.0F);
  if (pick.top_k > 0) {
    limit =
        gap_reaching(gaps, limit, [](float) { return 1; }, [&](uint64_t) { return pick.top_k; });
  }
  if (pick.top_p < 1) {
    // Fixed point, so that the three histograms add up to the same totals.
    const auto mass = [](float gap) { return static_cast<int64_t>(std::exp(-gap) * 0x1p38F); };
    limit = gap_reaching(gaps, limit, mass, [&](uint64_t total) {
      return static_cast<uint64_t>(std::ceil(static_cast<double>(total) * pick.top_p));
    });
  }
  return limit;
}

// At least gumbel_noise(), without its two logarithms: the noise is under -log(uniform), and the
// uniform's leading zeros bound that.
float noise_ceiling(uint64_t key, TokenId token) {
  const uint64_t bits = mix_bits(key + kGoldenGamma * static_cast<uint64_t>(token));
  return 0.7F * static_cast<float>(std::countl_zero(bits | 1) + 1);
}

}  // namespace

TokenId draw_token(std::span<const float> logits, TokenId best, const Pick& pick, float* gaps) {
  const auto count = static_cast<TokenId>(logits.size());
  const float largest = logits[best];
  const float temperature = pick.temperature;
  // The magnitude, since -0 less +0 would have the bits of a huge gap.
  for (TokenId token = 0; token < count; ++token) {
    gaps[token] = std::abs(largest - logits[token]) / temperature;
  }
  const float limit = largest_kept_gap({gaps, logits.size()}, pick);

  const uint64_t key = noise_key(pick);
  TokenId winner = best;
  float winning_score = gumbel_noise(key, best);
  for (TokenId token = 0; token < count; ++token) {
    const float gap = gaps[token];
    if (!(gap <= limit) || noise_ceiling(key, token) - gap < winning_score) continue;
    const float score = gumbel_noise(key, token) - gap;
    if (score > winning_score || (score == winning_score && token < winner)) {
      winner = token;
      winning_score = score;
    }
  }
  return winner;
}

}  // namespace plimsoll::cpu
