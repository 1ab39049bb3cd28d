#include "runner/cache_storage.h"

namespace plimsoll {

CacheStorage::CacheStorage(PageMapper& mapper, const Claim& device_claim, const Claim& host_claim,
                           std::span<const CacheGroup> groups)
    : groups_(groups), bookkeeping_(host_claim.reserve(Account::kKvCache, 0)) {
  for (const CacheGroup& group : groups) {
    const auto group_index = static_cast<int>(regions_.size());
    std::byte* base = regions_
                          .emplace_back(mapper, device_claim, group.account(),
                                        group.max_slabs * group.slab_stride_bytes())
                          .base();
    for (const int layer : group.layers) {
      layer_pages_.resize(std::max<size_t>(layer_pages_.size(), layer + 1));
      layer_pages_[layer] = {group_index, base, group.cache};
      base += group.blocks_per_slab * group.cache.page_bytes();
    }
  }
}

MapResult CacheStorage::map(SlabId slab) {
  const CacheGroup& group = groups_[slab.group];
  const int64_t bookkeeping_bytes = bookkeeping_.bytes();
  if (!bookkeeping_.try_resize(bookkeeping_bytes + group.slab_bookkeeping_bytes())) {
    return MapResult::kOverLimit;
  }
  const MapResult result =
      regions_[slab.group].map(slab.slab * group.slab_stride_bytes(), group.slab_bytes);
  if (result != MapResult::kMapped) bookkeeping_.correct(bookkeeping_bytes);
  return result;
}

void CacheStorage::unmap(SlabId slab) {
  const CacheGroup& group = groups_[slab.group];
  regions_[slab.group].unmap(slab.slab * group.slab_stride_bytes());
  bookkeeping_.correct(bookkeeping_.bytes() - group.slab_bookkeeping_bytes());
}

void CacheStorage::copy(Stream& stream, const BlockCopy& block) const {
  const CacheGroup& group = groups_[block.group];
  const int64_t page_bytes = group.cache.page_bytes();
  for (const int layer : group.layers) {
    std::byte* const base = layer_pages_[layer].base;
    stream.copy(base + group.page_of(block.to) * page_bytes,
                base + group.page_of(block.from) * page_bytes, page_bytes);
  }
}

std::span<std::byte> CacheStorage::memory(SlabId slab) const {
  const CacheGroup& group = groups_[slab.group];
  return {regions_[slab.group].base() + slab.slab * group.slab_stride_bytes(),
          static_cast<size_t>(group.slab_bytes)};
}

}  // namespace plimsoll
