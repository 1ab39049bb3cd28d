#include "engine/cache_book.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/error.h"

namespace plimsoll {
namespace {

// An admission leaves a block for one in so many running sequences, so that it is not undone by
// their next few tokens. A slot of state never grows.
int spare_blocks(const CacheGroup& group, int running_count) {
  constexpr int kSequencesPerSpareBlock = 4;
  return group.holds_states() ? 0 : running_count / kSequencesPerSpareBlock;
}

const BlockKey& key_of_snapshot(Sequence& sequence, int tokens) {
  return sequence.key_of(tokens / kBlockTokens - 1);
}

// The last token is always computed, for its logits; so is every row still to be scored.
int most_resumed_tokens(const Sequence& sequence) {
  return sequence.is_scoring() ? sequence.scored_rows : sequence.length() - 1;
}

}  // namespace

CacheBook::CacheBook(std::vector<CacheGroup> groups, bool shares_prefixes,
                     const SnapshotSpacing& spacing)
    : groups_(std::move(groups)), shares_prefixes_(shares_prefixes) {
  for (const CacheGroup& group : groups_) {
    pools_.emplace_back(group.blocks_per_slab, group.max_slabs);
    if (shares_prefixes && group.holds_states()) spacing_ = spacing;
  }
}

int CacheBook::missing_blocks(const Sequence& sequence, int group, int rows) const {
  const int end_block = groups_[group].end_block(sequence.scheduled_tokens + rows);
  return std::max(end_block - static_cast<int>(sequence.tables[group].blocks.size()), 0);
}

void CacheBook::add_running_demand(const Sequence& sequence, int rows, BlockCounts& demand) const {
  for (int group = 0; group < group_count(); ++group) {
    demand[group] += missing_blocks(sequence, group, rows);
  }
}

void CacheBook::add_waiting_demand(const Sequence& sequence, int step_rows,
                                   BlockCounts& demand) const {
  for (int group = 0; group < group_count(); ++group) {
    demand[group] += groups_[group].most_blocks(sequence.length(), step_rows);
  }
}

void CacheBook::add_spare_demand(int running_count, BlockCounts& demand) const {
  for (int group = 0; group < group_count(); ++group) {
    demand[group] += spare_blocks(groups_[group], running_count);
  }
}

void CacheBook::add_snapshot_demand(const Sequence& sequence, BlockCounts& demand) const {
  if (!sequence.snapshots.is_due(sequence.scheduled_tokens)) return;
  for (int group = 0; group < group_count(); ++group) {
    if (groups_[group].holds_states()) ++demand[group];
  }
}

// The longest prefix of which every group of attention has the blocks that the next token can see.
int CacheBook::blocks_with_keys_and_values(Sequence& sequence, int most_blocks) const {
  int blocks = most_blocks;
  for (int group = 0; group < group_count(); ++group) {
    if (groups_[group].holds_states()) continue;
    for (int block = groups_[group].first_visible_block(blocks * kBlockTokens); block < blocks;
         ++block) {
      if (pools_[group].find(sequence.key_of(block))) continue;
      // A shorter prefix moves the windows back, so every group is asked again.
      blocks = block;
      group = -1;
      break;
    }
  }
  return blocks;
}

// The longest such prefix at whose end every group of states has a snapshot.
int CacheBook::resumable_blocks(Sequence& sequence, int shared_blocks) const {
  const auto has_snapshots = [&](int blocks) {
    for (int group = 0; group < group_count(); ++group) {
      if (groups_[group].holds_states() && !pools_[group].find(sequence.key_of(blocks - 1))) {
        return false;
      }
    }
    return true;
  };
  int blocks = shared_blocks;
  while (blocks > 0 && !has_snapshots(blocks)) {
    while (blocks > 0 && !has_snapshots(blocks)) --blocks;
    blocks = blocks_with_keys_and_values(sequence, blocks);
  }
  return blocks;
}

int CacheBook::shared_blocks_of(Sequence& sequence) const {
  return blocks_with_keys_and_values(
      sequence, shares_prefixes_ ? most_resumed_tokens(sequence) / kBlockTokens : 0);
}

int CacheBook::resumable_tokens(Sequence& sequence) const {
  return resumable_blocks(sequence, shared_blocks_of(sequence)) * kBlockTokens;
}

bool CacheBook::try_admit(Sequence& sequence, int most_rows, int running_count) {
  const int shared_blocks = shared_blocks_of(sequence);
  const int found_blocks = resumable_blocks(sequence, shared_blocks);
  const int found_tokens = found_blocks * kBlockTokens;
  const auto end_block_of = [&](const CacheGroup& group) {
    const bool is_windowed = group.cache.kind == CacheKind::kWindowed;
    return group.end_block(is_windowed ? std::min(found_tokens + most_rows, sequence.length())
                                       : sequence.length());
  };
  const auto needed_blocks = [&](int group) {
    if (groups_[group].holds_states()) return 1;
    int needed =
        end_block_of(groups_[group]) - found_blocks + spare_blocks(groups_[group], running_count);
    for (int block = groups_[group].first_visible_block(found_tokens); block < found_blocks;
         ++block) {
      if (!pools_[group].is_live(*pools_[group].find(sequence.key_of(block)))) ++needed;
    }
    return needed;
  };
  for (int group = 0; group < group_count(); ++group) {
    if (needed_blocks(group) > pools_[group].available_blocks()) return false;
  }

  sequence.scheduled_tokens = sequence.completed_tokens = found_tokens;
  sequence.tables.assign(groups_.size(), {});
  for (int group = 0; group < group_count(); ++group) {
    if (groups_[group].holds_states()) {
      resume_state(sequence, group);
      continue;
    }
    BlockTable& table = sequence.tables[group];
    BlockPool& pool = pools_[group];
    table.first_held = groups_[group].first_visible_block(found_tokens);
    table.blocks.resize(end_block_of(groups_[group]));
    for (int block = table.first_held; block < found_blocks; ++block) {
      table.blocks[block] = *pool.find(sequence.key_of(block));
      pool.retain(table.blocks[block]);
    }
    std::generate(table.blocks.begin() + found_blocks, table.blocks.end(),
                  [&] { return pool.allocate(); });
  }
  if (spacing_) {
    sequence.snapshots = {*spacing_,
                          {.prompt_tokens = sequence.prompt_tokens,
                           .resumed_tokens = found_tokens,
                           .shared_tokens = shared_blocks * kBlockTokens,
                           .opening_tokens = sequence.spec.opening_tokens}};
  }
  return true;
}

void CacheBook::resume_state(Sequence& sequence, int group) {
  BlockTable& table = sequence.tables[group];
  BlockPool& pool = pools_[group];
  if (sequence.scheduled_tokens > 0) {
    const BlockKey& key = key_of_snapshot(sequence, sequence.scheduled_tokens);
    table.blocks.push_back(*pool.find(key));
    pool.retain(table.blocks.back());
    // Then the snapshot was the one available block, and becomes the sequence's own.
    if (pool.available_blocks() == 0) return pool.forget(key);
    table.snapshot_tokens.push_back(sequence.scheduled_tokens);
  }
  table.blocks.push_back(pool.allocate());
}

void CacheBook::take_snapshot_if_due(Sequence& sequence) {
  const int tokens = sequence.scheduled_tokens;
  if (!sequence.snapshots.is_due(tokens)) return;
  for (int group = 0; group < group_count(); ++group) {
    if (groups_[group].holds_states() && pools_[group].available_blocks() == 0) return;
  }
  sequence.snapshots.record_taken(tokens);
  for (int group = 0; group < group_count(); ++group) {
    if (!groups_[group].holds_states()) continue;
    sequence.tables[group].snapshot_tokens.push_back(tokens);
    sequence.tables[group].blocks.push_back(pools_[group].allocate());
  }
}

// Those before `end_tokens`.
void CacheBook::release_snapshots(Sequence& sequence, int group, int end_tokens) {
  BlockTable& table = sequence.tables[group];
  while (!table.snapshot_tokens.empty() && table.snapshot_tokens.front() < end_tokens) {
    pools_[group].publish(table.blocks.front(),
                          key_of_snapshot(sequence, table.snapshot_tokens.front()));
    pools_[group].release(table.blocks.front());
    const int tokens = table.snapshot_tokens.front();
    table.blocks.erase(table.blocks.begin());
    table.snapshot_tokens.erase(table.snapshot_tokens.begin());
    if (tokens <= sequence.prompt_tokens) continue;
    if (const int earlier = std::exchange(table.reply_snapshot_tokens, tokens); earlier > 0) {
      pools_[group].forget(key_of_snapshot(sequence, earlier));
    }
  }
}

bool CacheBook::try_extend(Sequence& sequence, int rows) {
  for (int group = 0; group < group_count(); ++group) {
    if (missing_blocks(sequence, group, rows) > pools_[group].available_blocks()) return false;
  }
  for (int group = 0; group < group_count(); ++group) {
    while (missing_blocks(sequence, group, rows) > 0) {
      sequence.tables[group].blocks.push_back(pools_[group].allocate());
    }
  }
  return true;
}

void CacheBook::record_progress(Sequence& sequence, int completed_tokens) {
  const int first_filled = sequence.completed_tokens / kBlockTokens;
  const int end_filled = shares_prefixes_ ? completed_tokens / kBlockTokens : 0;
  for (int group = 0; group < group_count(); ++group) {
    if (groups_[group].holds_states()) {
      release_snapshots(sequence, group, completed_tokens);
      continue;
    }
    BlockTable& table = sequence.tables[group];
    for (int block = first_filled; block < end_filled; ++block) {
      pools_[group].publish(table.blocks[block], sequence.key_of(block));
    }
    while (table.first_held < groups_[group].first_visible_block(completed_tokens)) {
      pools_[group].release(table.blocks[table.first_held++]);
    }
  }
  sequence.completed_tokens = completed_tokens;
}

void CacheBook::release(Sequence& sequence) {
  PLIMSOLL_CHECK(sequence.steps_in_flight == 0);
  const int tokens = sequence.completed_tokens;
  const bool is_at_border =
      tokens > 0 && tokens % kBlockTokens == 0 && tokens == sequence.scheduled_tokens;
  for (int group = 0; group < std::ssize(sequence.tables); ++group) {
    const BlockTable& table = sequence.tables[group];
    if (spacing_ && groups_[group].holds_states() && is_at_border) {
      pools_[group].publish(table.blocks.front(), key_of_snapshot(sequence, tokens));
    }
    // From the end, so that the end is evicted first and what stays is a usable prefix.
    for (auto block = std::ssize(table.blocks) - 1; block >= table.first_held; --block) {
      pools_[group].release(table.blocks[block]);
    }
  }
  sequence.tables.clear();
  sequence.scheduled_tokens = sequence.completed_tokens = 0;
}

int CacheBook::page_count(const Sequence& sequence, int rows) const {
  int pages = 0;
  for (const CacheGroup& group : groups_) {
    pages += group.end_block(sequence.scheduled_tokens + rows) + group.snapshot_pages() -
             group.first_visible_block(sequence.scheduled_tokens);
  }
  return pages;
}

void CacheBook::append_pages(const Sequence& sequence, int rows,
                             std::vector<PageTable>& tables) const {
  for (int index = 0; index < group_count(); ++index) {
    const CacheGroup& group = groups_[index];
    PageTable& table = tables[index];
    const BlockTable& held = sequence.tables[index];
    const int first_block = group.first_visible_block(sequence.scheduled_tokens);
    const int block_count = group.end_block(sequence.scheduled_tokens + rows) - first_block;
    std::span blocks = std::span(held.blocks).subspan(first_block, block_count);
    if (group.holds_states()) {
      const bool starts_from_snapshot =
          !held.snapshot_tokens.empty() && held.snapshot_tokens.back() == sequence.scheduled_tokens;
      blocks = std::span(held.blocks).last(starts_from_snapshot ? 2 : 1);
    }
    for (const BlockId block : blocks) table.pages.push_back(group.page_of(block));
    table.offsets.push_back(static_cast<int32_t>(table.pages.size()));
    table.first_blocks.push_back(first_block);
  }
}

void CacheBook::compact(int group, std::span<Sequence* const> running,
                        std::vector<BlockCopy>& copies) {
  std::unordered_map<BlockId, BlockId> new_places;
  for (const BlockPool::Move& move : pools_[group].evacuate_one_slab()) {
    new_places.emplace(move.from, move.to);
    copies.push_back({group, move.from, move.to});
  }
  for (Sequence* const sequence : running) {
    BlockTable& table = sequence->tables[group];
    for (BlockId& block : std::span(table.blocks).subspan(table.first_held)) {
      if (const auto moved = new_places.find(block); moved != new_places.end())
        block = moved->second;
    }
  }
}

}  // namespace plimsoll
