#pragma once

#include <deque>
#include <span>
#include <vector>

#include "device/device.h"
#include "memory/region.h"
#include "models/pass.h"
#include "runner/runner_shape.h"

namespace plimsoll {

// The memory behind the cache: one Region for each group, mapped slab by slab.
class CacheStorage {
 public:
  CacheStorage(PageMapper& mapper, const Claim& device_claim, const Claim& host_claim,
               std::span<const CacheGroup> groups);

  [[nodiscard]] MapResult map(SlabId slab);
  void unmap(SlabId slab);
  void copy(Stream& stream, const BlockCopy& block) const;

  std::span<std::byte> memory(SlabId slab) const;
  std::span<const LayerPages> layer_pages() const { return layer_pages_; }

 private:
  std::span<const CacheGroup> groups_;
  std::deque<Region> regions_;
  Reservation bookkeeping_;
  std::vector<LayerPages> layer_pages_;
};

}  // namespace plimsoll
