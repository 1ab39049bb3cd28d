#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/token.h"
#include "text/tokenizer/hash_index.h"

namespace plimsoll::tokenizing {

struct Merge {
  TokenId left;
  TokenId right;
  TokenId merged;
};

// A flag for each token id, or null for none.
using BarredTokens = const std::vector<bool>*;

// The merges of a BPE model, in order of priority.
class MergeTable {
 public:
  explicit MergeTable(std::vector<Merge> merges = {});

  // Merges `symbols` in place, always the best pair and the leftmost of equals, and returns how
  // many are left. Takes O(n log n) time and 5 bytes a symbol. Never forms a barred token.
  size_t apply(std::span<TokenId> symbols, BarredTokens barred) const;

  size_t heap_bytes() const { return merges_.capacity() * sizeof(Merge) + index_.heap_bytes(); }

 private:
  uint32_t rank(TokenId left, TokenId right, BarredTokens barred) const;
  size_t apply_to_short(std::span<TokenId> symbols, BarredTokens barred) const;
  size_t apply_to_long(std::span<TokenId> symbols, BarredTokens barred) const;

  std::vector<Merge> merges_;
  HashIndex index_;
};

}  // namespace plimsoll::tokenizing
