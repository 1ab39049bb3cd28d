#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/cache_book.h"

namespace plimsoll {

// What the ledger and the neighbours allow just now.
struct MemoryAllowance {
  int64_t headroom_bytes = 0;      // negative: give this much back
  bool may_grow_for_reuse = true;  // take new slabs rather than evict cached prefixes
};

// What the vision tower could take next, in tokens.
struct ImageDemand {
  int least_tokens = 0;  // the first piece
  int tokens = 0;
  bool is_oldest = false;  // no running sequence is older than the one that needs that piece
};

// What the next step asks for, most urgent first. Each count includes those before it.
struct Demand {
  int rows = 0;
  BlockCounts oldest;
  BlockCounts running;
  BlockCounts next_admission;
  BlockCounts all_admissions;  // and the snapshots that are due
  ImageDemand images;
};

// Decides which slabs and how much scratch are mapped.
class MemoryPolicy {
 public:
  // What has to happen before the policy can go on.
  struct Obstacle {
    std::optional<int> group_to_compact;
    bool must_preempt = false;
  };

  MemoryPolicy(CacheBook& cache, std::vector<ScratchTier> tiers, int64_t image_store_bytes = 0);

  // The largest step that the mapped scratch can run.
  int step_rows() const { return mapped_tiers_ == 0 ? 0 : tiers_[mapped_tiers_ - 1].rows; }

  // The most that the vision tower can take with what is mapped.
  int image_tokens() const {
    return has_image_store_ && mapped_tiers_ > 0 ? tiers_[mapped_tiers_ - 1].image_tokens : 0;
  }
  // What the cache has and could still map, beside the scratch of the largest step.
  int64_t cache_capacity_bytes(int64_t headroom_bytes) const;

  Obstacle plan(const Demand& demand, const MemoryAllowance& allowance, MemoryChange& change);
  // Every slab that no sequence holds, and scratch and the image store if `with_scratch`.
  void plan_giving_back(bool with_scratch, MemoryChange& change);
  // All the scratch, and slabs in turn up to the headroom.
  void plan_taking_all(int64_t headroom_bytes, MemoryChange& change);

  void record(const MemoryChange& change, const MappingReport& report);

 private:
  class Draft;

  int64_t scratch_bytes(int tiers) const { return tiers == 0 ? 0 : tiers_[tiers - 1].bytes; }

  int64_t unmapped_store_bytes() const { return has_image_store_ ? 0 : image_store_bytes_; }
  // What has still to be mapped for the tower to take so many tokens.
  int64_t lacking_image_bytes(int tokens) const;

  CacheBook& cache_;
  std::vector<ScratchTier> tiers_;
  int64_t image_store_bytes_;
  bool has_image_store_ = false;
  int mapped_tiers_ = 0;
};

}  // namespace plimsoll
