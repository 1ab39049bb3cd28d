#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "device/sizing.h"
#include "memory/ledger.h"
#include "models/model_spec.h"
#include "runner/step.h"

namespace plimsoll {

// The layers that declare the same cache share block tables and slabs. A slab holds whole blocks
// for all of them, layer by layer, so that one layer's reads stay close together. Ranks share one
// page table, so their groups differ only in `layers`.
struct CacheGroup {
  LayerCache cache;
  std::vector<int> layers;  // those of the rank's own stage
  int layer_room = 0;       // the most that any stage has
  int blocks_per_slab = 0;
  int slab_stride_pages = 0;  // in addresses, which cost nothing: slabs start on mapping borders
  int64_t slab_bytes = 0;
  int max_slabs = 0;

  bool holds_states() const { return cache.kind == CacheKind::kState; }
  CacheShape shape() const { return holds_states() ? CacheShape(cache.state) : cache.shape; }

  Account account() const { return holds_states() ? Account::kRecurrentState : Account::kKvCache; }
  // What a segment may name in a page table besides its own blocks.
  int snapshot_pages() const { return holds_states() ? 1 : 0; }

  // From a base that is offset by blocks_per_slab pages for each earlier layer.
  int32_t page_of(BlockId block) const {
    return block / blocks_per_slab * slab_stride_pages + block % blocks_per_slab;
  }
  int64_t block_bytes() const { return cache.page_bytes() * layer_room; }
  int64_t slab_stride_bytes() const { return cache.page_bytes() * slab_stride_pages; }
  // What the scheduler's lists and its prefix index take on the host for one slab.
  int64_t slab_bookkeeping_bytes() const;

  // The first block that the token after `cached_tokens` can see.
  int first_visible_block(int cached_tokens) const;
  // One past the last block of a sequence of so many tokens.
  int end_block(int tokens) const;
  // The most blocks that one sequence of so many tokens holds at once.
  int most_blocks(int tokens, int step_rows) const;
};

// Groups of equal caches, with slabs of about `slab_bytes` and no max_slabs yet.
std::vector<CacheGroup> group_caches(const ModelSpec& model, int64_t slab_bytes,
                                     CacheFormat format = CacheFormat::kBf16);

// Scratch for steps of up to `rows`. Each tier includes those before it.
struct ScratchTier {
  int rows = 0;
  int64_t bytes = 0;
  int image_tokens = 0;  // that it can take through the vision tower together
};

// The sizes of a vision model's work on images. The store holds encoded images, a row a token.
struct ImageShape {
  TowerShape tower;
  bool has_grid_positions = false;
  int piece_tokens = 0;  // of the largest piece
  int group_tokens = 0;  // several pieces pass the tower together up to this
  int step_patches = 0;  // a step does about the work of so many, in small pictures
  int store_rows = 0;
  int64_t store_bytes = 0;  // with what a group keeps from one step to the next

  int most_tokens() const { return std::max(piece_tokens, group_tokens); }
};

// The sizes that a plan fixes. A runner and its scheduler can be rebuilt from these alone.
struct RunnerShape {
  BatchLimits limits;
  int logit_rows = 0;
  bool use_graphs = true;
  std::vector<CacheGroup> cache_groups;
  std::vector<ScratchTier> scratch_tiers;  // rising, up to limits.rows and the largest image
  std::optional<ImageShape> images;        // not after the first stage
  int stages = 1;

  // Of the scratch and the image store.
  int64_t unmapped_bytes(const MappingReport& mapped) const;
};

}  // namespace plimsoll
