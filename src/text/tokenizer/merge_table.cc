#include "text/tokenizer/merge_table.h"

#include <algorithm>
#include <array>

#include "base/arithmetic.h"

namespace plimsoll::tokenizing {
namespace {

constexpr uint32_t kNoMerge = HashIndex::kAbsent;
constexpr size_t kLongestShortWord = 48;

uint64_t hash_pair(TokenId left, TokenId right) {
  const uint64_t key = static_cast<uint64_t>(left) << 24 | static_cast<uint64_t>(right);
  const uint64_t mixed = key * 0x9E3779B97F4A7C15U;
  return (mixed ^ (mixed >> 32)) * 0x9E3779B97F4A7C15U;
}

// The rank of the pair at each position, under a tournament tree that knows the best of them.
// Unlike a heap it holds no stale entries, so its size is fixed: a leaf covers 16 positions.
class RankTree {
 public:
  explicit RankTree(std::vector<uint32_t> ranks)
      : ranks_(std::move(ranks)),
        leaf_count_(ceil_div(ranks_.size(), kLeafWidth)),
        nodes_(2 * leaf_count_) {
    for (size_t leaf = 0; leaf < leaf_count_; ++leaf) nodes_[leaf_count_ + leaf] = best_in(leaf);
    for (size_t node = leaf_count_ - 1; node > 0; --node) nodes_[node] = best_child(node);
  }

  uint32_t best_rank() const { return static_cast<uint32_t>(nodes_[1] >> 32); }
  size_t best_position() const { return static_cast<uint32_t>(nodes_[1]); }

  // Takes effect with the next refresh().
  void set(size_t position, uint32_t rank) { ranks_[position] = rank; }

  // The positions must be in order.
  void refresh(std::array<size_t, 3> positions) {
    size_t refreshed = SIZE_MAX;
    for (const size_t position : positions) {
      const size_t leaf = position / kLeafWidth;
      if (leaf == refreshed) continue;
      refreshed = leaf;
      size_t node = leaf_count_ + leaf;
      for (uint64_t best = best_in(leaf); node > 0 && nodes_[node] != best; node /= 2) {
        nodes_[node] = best;
        best = std::min(best, nodes_[node ^ 1]);
      }
    }
  }

 private:
  static constexpr size_t kLeafWidth = 16;

  uint64_t best_child(size_t node) const {
    return std::min(nodes_[2 * node], nodes_[2 * node + 1]);
  }

  uint64_t best_in(size_t leaf) const {
    uint64_t best = UINT64_MAX;
    const size_t end = std::min(ranks_.size(), (leaf + 1) * kLeafWidth);
    for (size_t position = leaf * kLeafWidth; position < end; ++position) {
      best = std::min(best, uint64_t{ranks_[position]} << 32 | position);
    }
    return best;
  }

  std::vector<uint32_t> ranks_;
  size_t leaf_count_;
  std::vector<uint64_t> nodes_;  // rank, then position; the root is node 1
};

// Merged-away symbols leave gaps. Both ends of a gap hold its width, negated, in place of links.
size_t next_symbol(std::span<const TokenId> symbols, size_t position) {
  const size_t after = position + 1;
  return after < symbols.size() && symbols[after] < 0 ? after - symbols[after] : after;
}

size_t previous_symbol(std::span<const TokenId> symbols, size_t position) {
  const size_t before = position - 1;
  return symbols[before] < 0 ? before + symbols[before] : before;
}

}  // namespace

MergeTable::MergeTable(std::vector<Merge> merges)
    : merges_(std::move(merges)), index_(merges_.size()) {
  for (uint32_t rank = 0; rank < merges_.size(); ++rank) {
    const Merge& merge = merges_[rank];
    index_.insert(hash_pair(merge.left, merge.right), rank, [&](uint32_t other) {
      return merges_[other].left == merge.left && merges_[other].right == merge.right;
    });
  }
}

uint32_t MergeTable::rank(TokenId left, TokenId right, BarredTokens barred) const {
  const uint32_t found = index_.find(hash_pair(left, right), [&](uint32_t candidate) {
    return merges_[candidate].left == left && merges_[candidate].right == right;
  });
  const bool is_barred = found != kNoMerge && barred != nullptr && (*barred)[merges_[found].merged];
  return is_barred ? kNoMerge : found;
}

size_t MergeTable::apply(std::span<TokenId> symbols, BarredTokens barred) const {
  if (symbols.size() < 2) return symbols.size();
  return symbols.size() <= kLongestShortWord ? apply_to_short(symbols, barred)
                                             : apply_to_long(symbols, barred);
}

size_t MergeTable::apply_to_short(std::span<TokenId> symbols, BarredTokens barred) const {
  std::array<uint32_t, kLongestShortWord> ranks;
  size_t pairs = symbols.size() - 1;
  for (size_t i = 0; i < pairs; ++i) ranks[i] = rank(symbols[i], symbols[i + 1], barred);
  ranks[pairs] = kNoMerge;
  while (pairs > 0) {
    const size_t best = std::min_element(ranks.begin(), ranks.begin() + pairs) - ranks.begin();
    if (ranks[best] == kNoMerge) break;
    symbols[best] = merges_[ranks[best]].merged;
    for (size_t i = best + 1; i < pairs; ++i) {
      symbols[i] = symbols[i + 1];
      ranks[i] = ranks[i + 1];
    }
    --pairs;
    if (best > 0) ranks[best - 1] = rank(symbols[best - 1], symbols[best], barred);
    ranks[best] = best < pairs ? rank(symbols[best], symbols[best + 1], barred) : kNoMerge;
  }
  return pairs + 1;
}

size_t MergeTable::apply_to_long(std::span<TokenId> symbols, BarredTokens barred) const {
  const size_t count = symbols.size();
  std::vector<uint32_t> ranks(count, kNoMerge);
  for (size_t i = 0; i + 1 < count; ++i) ranks[i] = rank(symbols[i], symbols[i + 1], barred);
  RankTree tree(std::move(ranks));
  while (tree.best_rank() != kNoMerge) {
    const size_t left = tree.best_position();
    const size_t right = next_symbol(symbols, left);
    const size_t after = next_symbol(symbols, right);
    const size_t before = left > 0 ? previous_symbol(symbols, left) : left;
    symbols[left] = merges_[tree.best_rank()].merged;
    symbols[left + 1] = symbols[right] = symbols[after - 1] =
        -static_cast<TokenId>(after - left - 1);
    if (left > 0) tree.set(before, rank(symbols[before], symbols[left], barred));
    tree.set(left, after < count ? rank(symbols[left], symbols[after], barred) : kNoMerge);
    tree.set(right, kNoMerge);
    tree.refresh({before, left, right});
  }
  return std::remove_if(symbols.begin(), symbols.end(), [](TokenId id) { return id < 0; }) -
         symbols.begin();
}

}  // namespace plimsoll::tokenizing
