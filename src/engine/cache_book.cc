#include "engine/cache_book.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"

namespace plimsoll {
namespace {

// An admission leaves a block for one in so many running sequences, so that it is not undone by
// their next few tokens. A slot of state never grows.
int spare_blocks(const CacheGroup& group, int running_count) {
  constexpr int kSequencesPerSpareBlock = 4;
  return group.cache.kind == CacheKind::kState ? 0 : running_count / kSequencesPerSpareBlock;
}

}  // namespace

CacheBook::CacheBook(std::vector<CacheGroup> groups, bool shares_prefixes)
    : groups_(std::move(groups)), shares_prefixes_(shares_prefixes) {
  for (const CacheGroup& group : groups_) {
    pools_.emplace_back(group.blocks_per_slab, group.max_slabs);
    // A slot of state is overwritten as its sequence goes on, so it can resume only from the start.
    if (group.cache.kind == CacheKind::kState) shares_prefixes_ = false;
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

// The longest prefix of which every group has all the blocks that the next token can see.
int CacheBook::resumable_blocks(Sequence& sequence) const {
  if (!shares_prefixes_) return 0;
  // The last token is always computed, for its logits; so is every row still to be scored.
  const int most_tokens = sequence.is_scoring() ? sequence.scored_rows : sequence.length() - 1;
  int blocks = most_tokens / kBlockTokens;
  for (int group = 0; group < group_count(); ++group) {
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

bool CacheBook::try_admit(Sequence& sequence, int most_rows, int running_count) {
  const int found_blocks = resumable_blocks(sequence);
  const int found_tokens = found_blocks * kBlockTokens;
  const auto end_block_of = [&](const CacheGroup& group) {
    const bool is_windowed = group.cache.kind == CacheKind::kWindowed;
    return group.end_block(is_windowed ? std::min(found_tokens + most_rows, sequence.length())
                                       : sequence.length());
  };
  for (int group = 0; group < group_count(); ++group) {
    int needed =
        end_block_of(groups_[group]) - found_blocks + spare_blocks(groups_[group], running_count);
    for (int block = groups_[group].first_visible_block(found_tokens); block < found_blocks;
         ++block) {
      if (!pools_[group].is_live(*pools_[group].find(sequence.key_of(block)))) ++needed;
    }
    if (needed > pools_[group].available_blocks()) return false;
  }

  sequence.tables.assign(groups_.size(), {});
  for (int group = 0; group < group_count(); ++group) {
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
  sequence.scheduled_tokens = sequence.completed_tokens = found_tokens;
  return true;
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
  for (size_t group = 0; group < sequence.tables.size(); ++group) {
    const BlockTable& table = sequence.tables[group];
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
    pages += group.end_block(sequence.scheduled_tokens + rows) -
             group.first_visible_block(sequence.scheduled_tokens);
  }
  return pages;
}

void CacheBook::append_pages(const Sequence& sequence, int rows,
                             std::vector<PageTable>& tables) const {
  for (int index = 0; index < group_count(); ++index) {
    const CacheGroup& group = groups_[index];
    PageTable& table = tables[index];
    const int first_block = group.first_visible_block(sequence.scheduled_tokens);
    const int end_block = group.end_block(sequence.scheduled_tokens + rows);
    for (int block = first_block; block < end_block; ++block) {
      table.pages.push_back(group.page_of(sequence.tables[index].blocks[block]));
    }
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
