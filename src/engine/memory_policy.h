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

// What the next step asks for, most urgent first. Each count includes those before it.
struct Demand {
  int rows = 0;
  BlockCounts oldest;
  BlockCounts running;
  BlockCounts next_admission;
  BlockCounts all_admissions;  // and the snapshots that are due
};

// Decides which slabs and how much scratch are mapped.
class MemoryPolicy {
 public:
  // What has to happen before the policy can go on.
  struct Obstacle {
    std::optional<int> group_to_compact;
    bool must_preempt = false;
  };

  MemoryPolicy(CacheBook& cache, std::vector<ScratchTier> tiers);

  // The largest step that the mapped scratch can run.
  int step_rows() const { return mapped_tiers_ == 0 ? 0 : tiers_[mapped_tiers_ - 1].rows; }

  // What the cache has and could still map, beside the scratch of the largest step.
  int64_t cache_capacity_bytes(int64_t headroom_bytes) const;

  Obstacle plan(const Demand& demand, const MemoryAllowance& allowance, MemoryChange& change);
  // Every slab that no sequence holds, and scratch if `with_scratch`.
  void plan_giving_back(bool with_scratch, MemoryChange& change);
  // All the scratch, and slabs in turn up to the headroom.
  void plan_taking_all(int64_t headroom_bytes, MemoryChange& change);

  void record(const MemoryChange& change, const MappingReport& report);

 private:
  class Draft;

  int64_t scratch_bytes(int tiers) const { return tiers == 0 ? 0 : tiers_[tiers - 1].bytes; }

  CacheBook& cache_;
  std::vector<ScratchTier> tiers_;
  int mapped_tiers_ = 0;
};

}  // namespace plimsoll
