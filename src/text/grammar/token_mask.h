#pragma once

// A bit for each token, laid out as in Batch::masks.

#include <algorithm>
#include <span>

#include "device/batch.h"

namespace plimsoll {

inline void allow_token(std::span<uint32_t> mask, TokenId token) {
  mask[token / 32] |= uint32_t{1} << (token % 32);
}

inline void bar_token(std::span<uint32_t> mask, TokenId token) {
  mask[token / 32] &= ~(uint32_t{1} << (token % 32));
}

inline bool allows_nothing(std::span<const uint32_t> mask) {
  return std::ranges::all_of(mask, [](uint32_t word) { return word == 0; });
}

// The last word can have more bits than there are tokens.
inline void bar_padding(std::span<uint32_t> mask, int vocabulary_size) {
  if (vocabulary_size % 32 != 0) mask.back() &= (uint32_t{1} << (vocabulary_size % 32)) - 1;
}

}  // namespace plimsoll
