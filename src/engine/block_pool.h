#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "runner/step.h"

namespace plimsoll {

// Names a block's contents: a hash of every token up to its end.
using BlockKey = std::array<uint64_t, 2>;

// The blocks of one cache group. A block is empty, live (a sequence holds it), or cached (nobody
// holds it, but its key still finds it). A pure state machine: it maps nothing itself.
class BlockPool {
 public:
  BlockPool(int blocks_per_slab, int max_slabs);

  int slab_count() const { return slab_count_; }
  int idle_slab_count() const;
  int empty_blocks() const { return empty_blocks_; }
  // What allocate() can still give: the empty blocks and the cached ones.
  int available_blocks() const { return slab_count_ * blocks_per_slab_ - live_blocks_; }
  bool is_live(BlockId block) const { return at(block).holders > 0; }

  // From the fullest slab, so that others can drain; or else the cached block longest unused.
  BlockId allocate();
  void retain(BlockId block);
  void release(BlockId block);

  // Makes a full block findable, unless a live block has that key already. A cached one gives way,
  // or its eviction would cut a prefix that is still in use.
  void publish(BlockId block, const BlockKey& key);
  std::optional<BlockId> find(const BlockKey& key) const;
  void forget(BlockKey key);
  void forget_all_keys();

  // The lowest slab from `first` on that is not mapped.
  std::optional<int> unmapped_slab(int first) const;
  void add_slab(int slab);
  // Drops the slab with no live block and the fewest cached ones, if there is such a slab. Of
  // equals it is the one longest unused: a slab may be a single snapshot.
  std::optional<int> drop_idle_slab();
  std::vector<int> drop_all_idle_slabs();

  struct Move {
    BlockId from;
    BlockId to;
  };
  // Moves the live blocks out of the slab that has fewest, which leaves it idle. It needs a slab's
  // worth of available blocks. The caller copies the contents and tells the holders.
  std::vector<Move> evacuate_one_slab();

 private:
  static constexpr BlockId kNoBlock = -1;

  struct Block {
    BlockKey key{};
    int32_t holders = 0;
    bool has_key = false;
    BlockId older = kNoBlock;  // neighbours in the list of cached blocks
    BlockId newer = kNoBlock;
  };
  struct Slab {
    std::vector<Block> blocks;  // none while the slab is unmapped
    std::vector<BlockId> empty;
    int live_blocks = 0;
    int64_t last_cached = 0;  // by cached_count_
  };
  struct KeyHash {
    size_t operator()(const BlockKey& key) const noexcept { return key[0]; }
  };

  Block& at(BlockId block) { return slab_of(block).blocks[block % blocks_per_slab_]; }
  const Block& at(BlockId block) const {
    return slabs_[block / blocks_per_slab_].blocks[block % blocks_per_slab_];
  }
  Slab& slab_of(BlockId block) { return slabs_[block / blocks_per_slab_]; }

  void drop_slab(int slab);
  void add_empty(BlockId block);
  BlockId take_empty(int slab);
  void link_cached(BlockId block);
  void unlink_cached(BlockId block);
  void forget_key(BlockId block);
  // Takes a slab's empty and cached blocks out of use, and returns them.
  std::vector<BlockId> withdraw_available(int slab);

  int blocks_per_slab_;
  int max_slabs_;
  std::vector<Slab> slabs_;
  std::set<std::pair<int, int>> open_slabs_;  // (empty blocks, slab) where there are any
  std::unordered_map<BlockKey, BlockId, KeyHash> blocks_by_key_;
  BlockId oldest_cached_ = kNoBlock;
  BlockId newest_cached_ = kNoBlock;
  int slab_count_ = 0;
  int empty_blocks_ = 0;
  int live_blocks_ = 0;
  int64_t cached_count_ = 0;  // of blocks that have ever become cached
};

}  // namespace plimsoll
