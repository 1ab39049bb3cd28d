#pragma once

#include <span>
#include <vector>

#include "engine/sequence.h"
#include "runner/runner_shape.h"

namespace plimsoll {

// Blocks for each cache group.
using BlockCounts = std::vector<int>;

// Which sequence holds which blocks, across all kinds of cache. A sequence gets what it needs of
// every kind or of none.
//
// A recurrent state is overwritten as its sequence goes on. To keep a snapshot, the sequence reads
// the state from one block and writes it to another, and the first becomes a cached block. That is
// done only where a block is available, so no sequence ever waits for a snapshot.
class CacheBook {
 public:
  CacheBook(std::vector<CacheGroup> groups, bool shares_prefixes, const SnapshotSpacing& spacing);

  int group_count() const { return static_cast<int>(groups_.size()); }
  const CacheGroup& group(int index) const { return groups_[index]; }
  BlockPool& pool(int index) { return pools_[index]; }
  const BlockPool& pool(int index) const { return pools_[index]; }

  // Adds the blocks that a running sequence lacks for its next rows.
  void add_running_demand(const Sequence& sequence, int rows, BlockCounts& demand) const;
  // Adds the most that admitting a sequence can take.
  void add_waiting_demand(const Sequence& sequence, int step_rows, BlockCounts& demand) const;
  // Adds what an admission must leave for so many running sequences.
  void add_spare_demand(int running_count, BlockCounts& demand) const;

  // Adds what a running sequence would like for a snapshot before its next rows.
  void add_snapshot_demand(const Sequence& sequence, BlockCounts& demand) const;

  // Where try_admit() would resume it now.
  int resumable_tokens(Sequence& sequence) const;
  // Resumes a sequence from its longest cached prefix, with blocks for its first rows, if that
  // leaves the spare blocks of each group. Paged groups get blocks for all of its tokens, so that a
  // prompt is not started which cannot be finished.
  [[nodiscard]] bool try_admit(Sequence& sequence, int most_rows, int running_count);
  [[nodiscard]] bool try_extend(Sequence& sequence, int rows);
  // For a sequence whose next rows are sure to be scheduled.
  void take_snapshot_if_due(Sequence& sequence);
  // Publishes the blocks that have filled, and lets go of those that have been left behind.
  void record_progress(Sequence& sequence, int completed_tokens);
  void release(Sequence& sequence);

  void append_pages(const Sequence& sequence, int rows, std::vector<PageTable>& tables) const;
  int page_count(const Sequence& sequence, int rows) const;

  // Leaves one slab of a group idle. No step may be in flight.
  void compact(int group, std::span<Sequence* const> running, std::vector<BlockCopy>& copies);

 private:
  int shared_blocks_of(Sequence& sequence) const;
  int blocks_with_keys_and_values(Sequence& sequence, int most_blocks) const;
  int resumable_blocks(Sequence& sequence, int shared_blocks) const;
  void resume_state(Sequence& sequence, int group);
  void release_snapshots(Sequence& sequence, int group, int end_tokens);
  int missing_blocks(const Sequence& sequence, int group, int rows) const;

  std::vector<CacheGroup> groups_;
  std::vector<BlockPool> pools_;
  bool shares_prefixes_;
  std::optional<SnapshotSpacing> spacing_;  // none where no snapshots are taken
};

}  // namespace plimsoll
