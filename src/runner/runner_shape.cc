#include "runner/runner_shape.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "base/arithmetic.h"
#include "memory/page_mapper.h"

namespace plimsoll {

int64_t CacheGroup::slab_bookkeeping_bytes() const {
  constexpr int64_t kBytesPerBlock = 128;
  return kBytesPerBlock * (blocks_per_slab + 1);
}

int CacheGroup::first_visible_block(int cached_tokens) const {
  if (cache.kind != CacheKind::kWindowed) return 0;
  return std::max(cached_tokens + 1 - cache.shape.window_tokens, 0) / kBlockTokens;
}

int CacheGroup::end_block(int tokens) const {
  return cache.kind == CacheKind::kState ? 1 : ceil_div(tokens, kBlockTokens);
}

int CacheGroup::most_blocks(int tokens, int step_rows) const {
  if (cache.kind != CacheKind::kWindowed) return end_block(tokens);
  // One more, since a window can start in the middle of a block.
  return std::min(end_block(tokens), end_block(cache.shape.window_tokens - 1 + step_rows) + 1);
}

int64_t RunnerShape::unmapped_bytes(const MappingReport& mapped) const {
  const int tiers = mapped.scratch_tiers;
  return scratch_tiers.back().bytes - (tiers > 0 ? scratch_tiers[tiers - 1].bytes : 0) +
         (images && !mapped.has_image_store ? images->store_bytes : 0);
}

std::vector<CacheGroup> group_caches(const ModelSpec& model, int64_t slab_bytes,
                                     CacheFormat format) {
  std::vector<CacheGroup> groups;
  for (int stage = 0; stage < model.shard.split.stages; ++stage) {
    const auto [first_layer, end_layer] = model.layers_of_stage(stage);
    const auto caches = std::span(model.caches).first(end_layer).subspan(first_layer);
    for (int layer = first_layer; layer < end_layer; ++layer) {
      const LayerCache& cache = model.caches[layer];
      auto group = std::ranges::find(groups, cache, &CacheGroup::cache);
      if (group == groups.end()) group = groups.insert(group, {.cache = cache});
      if (stage == model.shard.stage()) group->layers.push_back(layer);
      group->layer_room =
          std::max(group->layer_room, static_cast<int>(std::ranges::count(caches, cache)));
    }
  }
  for (CacheGroup& group : groups) {
    group.cache.shape.cache_format = format;
    const int64_t page_bytes = group.cache.page_bytes();
    group.slab_bytes = round_up(std::max(slab_bytes, group.block_bytes()), kMappingBytes);
    group.blocks_per_slab = static_cast<int>(group.slab_bytes / group.block_bytes());
    group.slab_bytes = round_up(group.blocks_per_slab * group.block_bytes(), kMappingBytes);
    group.slab_stride_pages = static_cast<int>(
        round_up(group.slab_bytes, std::lcm(page_bytes, kMappingBytes)) / page_bytes);
  }
  return groups;
}

}  // namespace plimsoll
