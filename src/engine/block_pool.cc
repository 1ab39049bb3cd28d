#include "engine/block_pool.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace plimsoll {

BlockPool::BlockPool(int blocks_per_slab, int max_slabs)
    : blocks_per_slab_(blocks_per_slab), max_slabs_(max_slabs) {}

BlockId BlockPool::allocate() {
  PLIMSOLL_CHECK(!open_slabs_.empty() || oldest_cached_ != kNoBlock);
  BlockId block = oldest_cached_;
  if (open_slabs_.empty()) {
    unlink_cached(block);
    forget_key(block);
  } else {
    block = take_empty(open_slabs_.begin()->second);
  }
  retain(block);
  return block;
}

void BlockPool::retain(BlockId block) {
  if (at(block).holders++ > 0) return;
  if (at(block).has_key) unlink_cached(block);
  ++slab_of(block).live_blocks;
  ++live_blocks_;
}

void BlockPool::release(BlockId block) {
  PLIMSOLL_CHECK(at(block).holders > 0);
  if (--at(block).holders > 0) return;
  --slab_of(block).live_blocks;
  --live_blocks_;
  if (at(block).has_key) {
    link_cached(block);
  } else {
    add_empty(block);
  }
}

void BlockPool::publish(BlockId block, const BlockKey& key) {
  PLIMSOLL_CHECK(at(block).holders > 0);
  const std::optional<BlockId> twin = find(key);
  if (at(block).has_key || (twin && is_live(*twin))) return;
  if (twin) forget(key);
  blocks_by_key_.emplace(key, block);
  at(block).key = key;
  at(block).has_key = true;
}

std::optional<BlockId> BlockPool::find(const BlockKey& key) const {
  const auto found = blocks_by_key_.find(key);
  return found == blocks_by_key_.end() ? std::nullopt : std::optional(found->second);
}

void BlockPool::forget(BlockKey key) {
  const std::optional<BlockId> block = find(key);
  if (!block) return;
  forget_key(*block);
  if (is_live(*block)) return;
  unlink_cached(*block);
  add_empty(*block);
}

void BlockPool::forget_all_keys() {
  while (!blocks_by_key_.empty()) forget(blocks_by_key_.begin()->first);
}

int BlockPool::idle_slab_count() const {
  return static_cast<int>(std::ranges::count_if(
      slabs_, [](const Slab& slab) { return !slab.blocks.empty() && slab.live_blocks == 0; }));
}

std::optional<int> BlockPool::unmapped_slab(int first) const {
  for (int slab = first; slab < max_slabs_; ++slab) {
    if (slab >= std::ssize(slabs_) || slabs_[slab].blocks.empty()) return slab;
  }
  return std::nullopt;
}

void BlockPool::add_slab(int slab) {
  if (slab >= std::ssize(slabs_)) slabs_.resize(slab + 1);
  PLIMSOLL_CHECK(slab < max_slabs_ && slabs_[slab].blocks.empty());
  slabs_[slab].blocks.resize(blocks_per_slab_);
  slabs_[slab].empty.reserve(blocks_per_slab_);
  for (int slot = blocks_per_slab_ - 1; slot >= 0; --slot)
    add_empty(slab * blocks_per_slab_ + slot);
  ++slab_count_;
}

std::optional<int> BlockPool::drop_idle_slab() {
  const auto worth = [&](int slab) {
    const auto cached_blocks = blocks_per_slab_ - std::ssize(slabs_[slab].empty);
    return std::pair(cached_blocks, cached_blocks > 0 ? slabs_[slab].last_cached : 0);
  };
  std::optional<int> emptiest;
  for (int slab = 0; slab < std::ssize(slabs_); ++slab) {
    if (slabs_[slab].blocks.empty() || slabs_[slab].live_blocks > 0) continue;
    if (!emptiest || worth(slab) <= worth(*emptiest)) emptiest = slab;
  }
  if (!emptiest) return std::nullopt;
  drop_slab(*emptiest);
  return emptiest;
}

std::vector<int> BlockPool::drop_all_idle_slabs() {
  std::vector<int> dropped;
  for (int slab = 0; slab < std::ssize(slabs_); ++slab) {
    if (slabs_[slab].blocks.empty() || slabs_[slab].live_blocks > 0) continue;
    drop_slab(slab);
    dropped.push_back(slab);
  }
  return dropped;
}

void BlockPool::drop_slab(int slab) {
  withdraw_available(slab);
  slabs_[slab] = {};
  if (--slab_count_ == 0) blocks_by_key_ = decltype(blocks_by_key_)();  // clear() keeps buckets
}

std::vector<BlockPool::Move> BlockPool::evacuate_one_slab() {
  PLIMSOLL_CHECK(available_blocks() >= blocks_per_slab_);
  std::optional<int> source;
  for (int slab = 0; slab < std::ssize(slabs_); ++slab) {
    if (slabs_[slab].blocks.empty()) continue;
    if (!source || slabs_[slab].live_blocks < slabs_[*source].live_blocks) source = slab;
  }
  std::vector<BlockId> vacated = withdraw_available(*source);
  std::vector<Move> moves;
  for (BlockId from = *source * blocks_per_slab_; from < (*source + 1) * blocks_per_slab_; ++from) {
    if (!is_live(from)) continue;
    const BlockId to = allocate();
    at(to) = std::exchange(at(from), {});
    if (at(to).has_key) blocks_by_key_[at(to).key] = to;
    --slabs_[*source].live_blocks;
    --live_blocks_;
    moves.push_back({from, to});
    vacated.push_back(from);
  }
  for (const BlockId block : vacated) add_empty(block);
  return moves;
}

void BlockPool::add_empty(BlockId block) {
  const int slab = block / blocks_per_slab_;
  std::vector<BlockId>& empty = slabs_[slab].empty;
  open_slabs_.erase({std::ssize(empty), slab});
  empty.push_back(block);
  open_slabs_.insert({std::ssize(empty), slab});
  ++empty_blocks_;
}

BlockId BlockPool::take_empty(int slab) {
  std::vector<BlockId>& empty = slabs_[slab].empty;
  open_slabs_.erase({std::ssize(empty), slab});
  const BlockId block = empty.back();
  empty.pop_back();
  if (!empty.empty()) open_slabs_.insert({std::ssize(empty), slab});
  --empty_blocks_;
  return block;
}

void BlockPool::link_cached(BlockId block) {
  at(block).older = newest_cached_;
  at(block).newer = kNoBlock;
  (newest_cached_ == kNoBlock ? oldest_cached_ : at(newest_cached_).newer) = block;
  newest_cached_ = block;
  slab_of(block).last_cached = ++cached_count_;
}

void BlockPool::unlink_cached(BlockId block) {
  const BlockId older = at(block).older;
  const BlockId newer = at(block).newer;
  (older == kNoBlock ? oldest_cached_ : at(older).newer) = newer;
  (newer == kNoBlock ? newest_cached_ : at(newer).older) = older;
}

void BlockPool::forget_key(BlockId block) {
  blocks_by_key_.erase(at(block).key);
  at(block).has_key = false;
}

std::vector<BlockId> BlockPool::withdraw_available(int slab) {
  std::vector<BlockId> blocks;
  while (!slabs_[slab].empty.empty()) blocks.push_back(take_empty(slab));
  for (BlockId block = slab * blocks_per_slab_; block < (slab + 1) * blocks_per_slab_; ++block) {
    if (is_live(block) || !at(block).has_key) continue;
    unlink_cached(block);
    forget_key(block);
    blocks.push_back(block);
  }
  return blocks;
}

}  // namespace plimsoll
