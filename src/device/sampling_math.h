#pragma once

// The arithmetic of sampling, shared by every device so that a seed means the same on each.

#include <cmath>
#include <cstdint>

#include "base/any_device.h"
#include "device/batch.h"

namespace plimsoll {

// The finaliser of SplitMix64.
PLIMSOLL_ANY_DEVICE inline uint64_t mix_bits(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31);
}

inline constexpr uint64_t kGoldenGamma = 0x9e3779b97f4a7c15ULL;

PLIMSOLL_ANY_DEVICE inline uint64_t noise_key(const Pick& pick) {
  return mix_bits(mix_bits(pick.seed) + kGoldenGamma * (static_cast<uint64_t>(pick.position) + 1));
}

// Gumbel noise never exceeds 23 nor falls under -3, so a token this far below the best, after
// temperature, can never win.
inline constexpr float kHopelessLogitGap = 32;

// The largest logit / temperature + gumbel_noise() is a draw from the softmax, with no sorting.
PLIMSOLL_ANY_DEVICE inline float gumbel_noise(uint64_t key, TokenId token) {
  const uint64_t bits = mix_bits(key + kGoldenGamma * static_cast<uint64_t>(token));
  // Floats are densest near 0, so that end is made the one with the large, winning noise.
  const float uniform = fminf((static_cast<float>(bits >> 32) + 0.5F) * 0x1p-32F, 1 - 0x1p-24F);
  return -logf(-log1pf(-uniform));
}

PLIMSOLL_ANY_DEVICE inline float edited_logit(float logit, const LogitEdit& edit,
                                              const Pick& pick) {
  logit += edit.bias;
  if (edit.output_count == LogitEdit::kUnseen) return logit;
  logit = logit > 0 ? logit / pick.repetition_penalty : logit * pick.repetition_penalty;
  if (edit.output_count == 0) return logit;
  return logit - pick.frequency_penalty * static_cast<float>(edit.output_count) -
         pick.presence_penalty;
}

PLIMSOLL_ANY_DEVICE inline LogitEdit counted_once_more(LogitEdit edit) {
  edit.output_count = edit.output_count > 0 ? edit.output_count + 1 : 1;
  return edit;
}

}  // namespace plimsoll
