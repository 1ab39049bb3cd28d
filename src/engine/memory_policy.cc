#include "engine/memory_policy.h"

#include <algorithm>
#include <span>

#include "base/arithmetic.h"
#include "base/error.h"

namespace plimsoll {

// A MemoryChange in the making, with the headroom that it leaves.
class MemoryPolicy::Draft {
 public:
  Draft(CacheBook& cache, int64_t headroom_bytes, MemoryChange& change)
      : cache_(cache),
        change_(change),
        headroom_bytes_(headroom_bytes),
        new_blocks_(cache.group_count()),
        next_slabs_(cache.group_count()) {}

  int64_t headroom_bytes() const { return headroom_bytes_; }
  void spend(int64_t bytes) { headroom_bytes_ -= bytes; }

  bool try_map(int group, int64_t reserved_bytes) {
    const CacheGroup& layout = cache_.group(group);
    if (headroom_bytes_ - reserved_bytes < layout.slab_bytes) return false;
    const std::optional<int> slab = cache_.pool(group).unmapped_slab(next_slabs_[group]);
    if (!slab) return false;
    change_.map.push_back({group, *slab});
    next_slabs_[group] = *slab + 1;
    new_blocks_[group] += layout.blocks_per_slab;
    headroom_bytes_ -= layout.slab_bytes;
    return true;
  }

  bool try_unmap(int group) {
    const std::optional<int> slab = cache_.pool(group).drop_idle_slab();
    if (!slab) return false;
    change_.unmap.push_back({group, *slab});
    headroom_bytes_ += cache_.group(group).slab_bytes;
    return true;
  }

  // Unmaps one idle slab of a group that can meet `needed` without it.
  bool try_unmap_surplus(const BlockCounts& needed) {
    for (int group = 0; group < cache_.group_count(); ++group) {
      if (has_surplus(group, needed) && try_unmap(group)) return true;
    }
    return false;
  }

  std::optional<int> group_with_surplus(const BlockCounts& needed) const {
    for (int group = 0; group < cache_.group_count(); ++group) {
      if (has_surplus(group, needed)) return group;
    }
    return std::nullopt;
  }

  // Maps until every group can give `needed`, taking the other groups' surplus where it must.
  bool try_meet(const BlockCounts& needed, int64_t reserved_bytes) {
    bool is_met = true;
    for (int group = 0; group < cache_.group_count(); ++group) {
      while (cache_.pool(group).available_blocks() + new_blocks_[group] < needed[group]) {
        if (try_map(group, reserved_bytes)) continue;
        if (cache_.pool(group).unmapped_slab(next_slabs_[group]) && try_unmap_surplus(needed))
          continue;
        is_met = false;
        break;
      }
    }
    return is_met;
  }

  // Maps what would spare cached blocks from being evicted for `wanted`.
  void spare_cached_blocks(const BlockCounts& wanted, int64_t reserved_bytes) {
    for (int group = 0; group < cache_.group_count(); ++group) {
      while (cache_.pool(group).empty_blocks() + new_blocks_[group] < wanted[group] &&
             (try_map(group, reserved_bytes) || try_to_even_out(group, wanted, reserved_bytes))) {
      }
    }
  }

 private:
  int64_t spare_bytes(int group, const BlockCounts& wanted, int more_slabs) const {
    const CacheGroup& layout = cache_.group(group);
    return layout.block_bytes() * (cache_.pool(group).available_blocks() + new_blocks_[group] +
                                   more_slabs * layout.blocks_per_slab - wanted[group]);
  }

  // Snapshots are no use without cached keys and values, nor those without snapshots. So when
  // memory is full, the side that has less to spare gets a slab at the other's expense.
  bool try_to_even_out(int group, const BlockCounts& wanted, int64_t reserved_bytes) {
    if (!cache_.pool(group).unmapped_slab(next_slabs_[group])) return false;
    const int64_t lacking_bytes = cache_.group(group).slab_bytes + reserved_bytes - headroom_bytes_;
    for (int other = 0; other < cache_.group_count(); ++other) {
      if (cache_.group(other).holds_states() == cache_.group(group).holds_states()) continue;
      const auto slabs = static_cast<int>(ceil_div(lacking_bytes, cache_.group(other).slab_bytes));
      if (new_blocks_[other] > 0 ||
          spare_bytes(other, wanted, -slabs) <
              std::max<int64_t>(spare_bytes(group, wanted, 1), 0) ||
          cache_.pool(other).idle_slab_count() < slabs) {
        continue;
      }
      for (int slab = 0; slab < slabs; ++slab) try_unmap(other);
      return try_map(group, reserved_bytes);
    }
    return false;
  }

  bool has_surplus(int group, const BlockCounts& needed) const {
    return cache_.pool(group).available_blocks() - needed[group] >=
           cache_.group(group).blocks_per_slab;
  }

  CacheBook& cache_;
  MemoryChange& change_;
  int64_t headroom_bytes_;
  BlockCounts new_blocks_;
  std::vector<int> next_slabs_;
};

MemoryPolicy::MemoryPolicy(CacheBook& cache, std::vector<ScratchTier> tiers,
                           int64_t image_store_bytes)
    : cache_(cache), tiers_(std::move(tiers)), image_store_bytes_(image_store_bytes) {}

int64_t MemoryPolicy::lacking_image_bytes(int tokens) const {
  if (tokens == 0) return 0;
  const auto tier = std::ranges::lower_bound(tiers_, tokens, {}, &ScratchTier::image_tokens);
  PLIMSOLL_CHECK(tier != tiers_.end());
  return unmapped_store_bytes() + std::max<int64_t>(tier->bytes - scratch_bytes(mapped_tiers_), 0);
}

int64_t MemoryPolicy::cache_capacity_bytes(int64_t headroom_bytes) const {
  int64_t mapped_bytes = 0;
  int64_t most_bytes = 0;
  int64_t slab_bytes = 1;
  for (int index = 0; index < cache_.group_count(); ++index) {
    const CacheGroup& group = cache_.group(index);
    mapped_bytes += cache_.pool(index).slab_count() * group.slab_bytes;
    most_bytes += group.max_slabs * group.slab_bytes;
    slab_bytes = std::max(slab_bytes, group.slab_bytes);
  }
  const int64_t free_bytes =
      headroom_bytes - tiers_.back().bytes + scratch_bytes(mapped_tiers_) - unmapped_store_bytes();
  return std::min(mapped_bytes + std::max<int64_t>(free_bytes, 0) / slab_bytes * slab_bytes,
                  most_bytes);
}

MemoryPolicy::Obstacle MemoryPolicy::plan(const Demand& demand, const MemoryAllowance& allowance,
                                          MemoryChange& change) {
  Draft draft(cache_, allowance.headroom_bytes, change);
  const auto all_tiers = static_cast<int>(tiers_.size());

  // An overdraft is repaid first, and nothing runs without the smallest scratch.
  const int64_t image_bytes = lacking_image_bytes(demand.images.least_tokens);
  const int64_t owed_bytes = std::max(demand.rows > 0 && mapped_tiers_ == 0 ? scratch_bytes(1) : 0,
                                      demand.images.is_oldest ? image_bytes : 0);
  while (draft.headroom_bytes() < owed_bytes) {
    if (draft.try_unmap_surplus(demand.oldest)) continue;
    const std::optional<int> group = draft.group_with_surplus(demand.oldest);
    return {.group_to_compact = group, .must_preempt = !group};
  }

  // A younger sequence's image gets only what is idle.
  while (draft.headroom_bytes() < image_bytes && draft.try_unmap_surplus(demand.running)) {
  }
  const bool serves_images =
      demand.images.least_tokens > 0 && draft.headroom_bytes() >= image_bytes;
  if (serves_images && !has_image_store_) {
    change.has_image_store = true;
    draft.spend(image_store_bytes_);
  }

  const auto is_too_small = [&](const ScratchTier& tier) {
    return tier.rows < demand.rows || (serves_images && tier.image_tokens < demand.images.tokens);
  };
  int tiers = mapped_tiers_;
  while (tiers < all_tiers && is_too_small(tiers == 0 ? ScratchTier() : tiers_[tiers - 1]) &&
         scratch_bytes(tiers + 1) - scratch_bytes(mapped_tiers_) <= draft.headroom_bytes()) {
    ++tiers;
  }
  if (tiers > mapped_tiers_) change.scratch_tiers = tiers;
  draft.spend(scratch_bytes(tiers) - scratch_bytes(mapped_tiers_));

  if (!draft.try_meet(demand.oldest, 0)) {
    return {.group_to_compact = draft.group_with_surplus(demand.oldest)};
  }
  // Only the oldest sequence may take the room that the largest step and image will need.
  const int64_t reserved_bytes = scratch_bytes(all_tiers) - scratch_bytes(tiers) +
                                 (serves_images ? 0 : unmapped_store_bytes());
  if (draft.try_meet(demand.running, reserved_bytes) &&
      draft.try_meet(demand.next_admission, reserved_bytes) && allowance.may_grow_for_reuse) {
    draft.spare_cached_blocks(demand.all_admissions, reserved_bytes);
  }
  return {};
}

void MemoryPolicy::plan_giving_back(bool with_scratch, MemoryChange& change) {
  for (int group = 0; group < cache_.group_count(); ++group) {
    for (const int slab : cache_.pool(group).drop_all_idle_slabs()) {
      change.unmap.push_back({group, slab});
    }
  }
  if (with_scratch && mapped_tiers_ > 0) change.scratch_tiers = 0;
  if (with_scratch && has_image_store_) change.has_image_store = false;
}

void MemoryPolicy::plan_taking_all(int64_t headroom_bytes, MemoryChange& change) {
  Draft draft(cache_, headroom_bytes, change);
  change.scratch_tiers = static_cast<int>(tiers_.size());
  if (image_store_bytes_ > 0) change.has_image_store = true;
  draft.spend(scratch_bytes(*change.scratch_tiers) - scratch_bytes(mapped_tiers_) +
              unmapped_store_bytes());
  for (bool has_grown = true; has_grown;) {
    has_grown = false;
    for (int group = 0; group < cache_.group_count(); ++group) has_grown |= draft.try_map(group, 0);
  }
}

void MemoryPolicy::record(const MemoryChange& change, const MappingReport& report) {
  mapped_tiers_ = report.scratch_tiers;
  has_image_store_ = report.has_image_store;
  for (const SlabId slab : std::span(change.map).first(report.mapped_slabs)) {
    cache_.pool(slab.group).add_slab(slab.slab);
  }
}

}  // namespace plimsoll
