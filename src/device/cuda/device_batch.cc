#include "device/cuda/device_batch.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "device/gpu_layout.h"
#include "memory/arena.h"

namespace plimsoll::gpu {
namespace {

struct Tile {
  int32_t segment = 0;
  int32_t row_tile = 0;
};

class Packer {
 public:
  Packer(const Batch& batch, const GpuCard& card, std::optional<int> padded_rows,
         std::span<std::byte> staging, std::byte* device_address)
      : batch_(batch),
        card_(card),
        is_padded_(padded_rows.has_value()),
        rows_(padded_rows.value_or(std::ssize(batch.tokens))),
        segments_(padded_rows.value_or(std::ssize(batch.segments))),
        picks_(padded_rows.value_or(std::ssize(batch.picks))),
        staging_(staging.data()),
        device_address_(device_address),
        arena_(staging.data(), std::ssize(staging)) {}

  int64_t pack(const StreamSpec& spec, bool has_warpgroups, DeviceBatch& result) {
    result.extent = {rows_, picks_};
    result.segment_count = segments_;
    std::ranges::copy(batch_.tokens, take(rows_, result.tokens, TokenId{0}).begin());
    std::ranges::copy(batch_.positions, take(rows_, result.positions, Position{}).begin());
    const std::span<Pick> picks = take(picks_, result.picks, Pick{.row = Pick::kNone});
    std::ranges::copy(batch_.picks, picks.begin());
    const auto real_rows = static_cast<int32_t>(batch_.tokens.size());
    std::ranges::transform(batch_.segments,
                           take(segments_ + 1, result.row_offsets, real_rows).begin(),
                           &Segment::first_row);

    result.groups.resize(batch_.page_tables.size());
    int32_t page_count = 0;
    for (size_t group = 0; group < batch_.page_tables.size(); ++group) {
      const PageTable& table = batch_.page_tables[group];
      DeviceCacheGroup& packed = result.groups[group] = {};
      std::ranges::transform(
          table.offsets,
          take(segments_ + 1, packed.page_offsets, page_count + table.offsets.back()).begin(),
          [&](int32_t offset) { return page_count + offset; });
      if (const auto* shape = std::get_if<AttentionShape>(&spec.cache_groups[group])) {
        pack_pages(table, packed);
        pack_decode(table, page_count, *shape, packed);
        if (has_warpgroups && hopper_tile_rows(*shape) > 0) {
          pack_hopper_prefill(table, page_count, *shape, packed);
        } else {
          pack_prefill(*shape, packed);
        }
      } else {
        pack_states(packed);
      }
      page_count += static_cast<int32_t>(table.pages.size());
    }

    // The lists of varying length come last and share one address, so no pointer moves.
    constexpr int kWordsPerEdit = sizeof(LogitEdit) / sizeof(int32_t);
    const int first_edit = ceil_div(page_count, kWordsPerEdit);
    const auto edits_end = first_edit + static_cast<int>(batch_.edits.size());
    auto* const edits = arena_.take<LogitEdit>(
        edits_end + ceil_div(static_cast<int>(batch_.masks.size()), kWordsPerEdit));
    auto* const words = reinterpret_cast<uint32_t*>(edits);
    auto* pages = reinterpret_cast<int32_t*>(edits);
    result.edits = on_device(edits);
    result.pages = on_device(pages);
    result.masks = on_device(words);
    for (const PageTable& table : batch_.page_tables)
      pages = std::ranges::copy(table.pages, pages).out;
    std::ranges::copy(batch_.edits, edits + first_edit);
    const int first_mask_word = edits_end * kWordsPerEdit;
    std::ranges::copy(batch_.masks, words + first_mask_word);
    for (Pick& pick : picks) {
      pick.first_edit += first_edit;
      if (pick.first_mask_word != Pick::kNone) pick.first_mask_word += first_mask_word;
    }
    return arena_.highest_used_bytes();
  }

 private:
  template <typename T>
  T* on_device(T* staged) const {
    return reinterpret_cast<T*>(device_address_ +
                                (reinterpret_cast<std::byte*>(staged) - staging_));
  }

  template <typename T>
  std::span<T> take(int count, const T*& device_pointer, const T& padding) {
    const std::span<T> values(arena_.take<T>(count), count);
    std::ranges::fill(values, padding);
    device_pointer = on_device(values.data());
    return values;
  }

  template <typename T>
  std::span<T> put(const std::vector<T>& values) {
    T* const staged = arena_.take<T>(std::ssize(values));
    std::ranges::copy(values, staged);
    return {on_device(staged), values.size()};
  }

  // Of a segment's pages, which start after what a window has left behind.
  int paged_tokens(const PageTable& table, size_t index) const {
    const Segment& segment = batch_.segments[index];
    return segment.cached_tokens + segment.row_count - table.first_blocks[index] * kBlockTokens;
  }

  static int32_t place_of(const PageTable& table, size_t index, int token) {
    const int32_t page = table.pages[table.offsets[index] + token / kBlockTokens];
    return page * kBlockTokens + token % kBlockTokens;
  }

  void pack_states(DeviceCacheGroup& group) {
    const auto row_segments = take(rows_, group.row_segments, -1);
    std::ranges::transform(batch_.segments, take(segments_, group.cached_tokens, 0).begin(),
                           &Segment::cached_tokens);
    const auto long_segments = take(segments_, group.long_segments, 0);
    group.long_segment_count = 0;
    std::vector<Tile> chunks;
    for (int index = 0; index < std::ssize(batch_.segments); ++index) {
      const Segment& segment = batch_.segments[index];
      std::ranges::fill(row_segments.subspan(segment.first_row, segment.row_count), index);
      if (segment.row_count == 1) continue;
      long_segments[group.long_segment_count++] = index;
      for (int chunk = 0; chunk * kDeltaChunkRows < segment.row_count; ++chunk)
        chunks.push_back({index, chunk});
    }
    pack_tiles(chunks, group.prefill);
  }

  void pack_pages(const PageTable& table, DeviceCacheGroup& group) {
    const auto places = take(rows_, group.row_places, -1);
    const auto last_page_tokens = take(segments_, group.last_page_tokens, 0);
    for (size_t index = 0; index < batch_.segments.size(); ++index) {
      const Segment& segment = batch_.segments[index];
      const int tokens = paged_tokens(table, index);
      last_page_tokens[index] = (tokens - 1) % kBlockTokens + 1;
      if (segment.row_count == 1) continue;
      for (int row = 0; row < segment.row_count; ++row)
        places[segment.first_row + row] = place_of(table, index, tokens - segment.row_count + row);
    }
  }

  void pack_decode(const PageTable& table, int32_t earlier_pages, const AttentionShape& shape,
                   DeviceCacheGroup& group) {
    std::vector<DecodeChunk> contexts;
    for (size_t index = 0; index < batch_.segments.size(); ++index) {
      if (batch_.segments[index].row_count != 1) continue;
      const int token = paged_tokens(table, index) - 1;
      const int first = shape.window_tokens > 0 ? std::max(token + 1 - shape.window_tokens, 0) : 0;
      const int hidden_pages = first / kBlockTokens;
      contexts.push_back({.row = batch_.segments[index].first_row,
                          .first_page = earlier_pages + table.offsets[index] + hidden_pages,
                          .first_token = first % kBlockTokens,
                          .end_token = first == token ? 0 : token - hidden_pages * kBlockTokens,
                          .place = place_of(table, index, token)});
    }
    const DecodeLimits limits(card_, shape,
                              is_padded_ ? segments_ : static_cast<int>(contexts.size()));
    std::vector<DecodeChunk> chunks = split_contexts(contexts, limits);
    if (is_padded_) chunks.resize(limits.chunks);
    group.decode_chunks = put(chunks);
    const int counters = limits.partial_chunks * decode_columns(shape);
    group.arrivals = put(std::vector<uint32_t>(counters)).data();
  }

  void pack_hopper_prefill(const PageTable& table, int32_t earlier_pages,
                           const AttentionShape& shape, DeviceCacheGroup& group) {
    std::vector<PrefillTile> segments;
    for (size_t index = 0; index < batch_.segments.size(); ++index) {
      const Segment& segment = batch_.segments[index];
      if (segment.row_count == 1) continue;
      segments.push_back({.first_row = segment.first_row,
                          .row_count = segment.row_count,
                          .first_page = earlier_pages + table.offsets[index],
                          .first_row_token = paged_tokens(table, index) - segment.row_count});
    }
    if (segments.empty()) return;
    group.lowest_page = std::ranges::min(table.pages);
    const PrefillPlan plan(segments, card_, shape);
    group.hopper_tiles = put(plan.tiles);
    group.split_tiles = put(plan.split_tiles);
  }

  void pack_prefill(const AttentionShape& shape, DeviceCacheGroup& group) {
    std::vector<Tile> tiles;
    for (int index = 0; index < std::ssize(batch_.segments); ++index) {
      const int rows = batch_.segments[index].row_count;
      if (rows == 1) continue;
      // Later rows see more tokens, and starting those first leaves no long tile for the end.
      const int count =
          ceil_div(rows * (shape.heads / shape.kv_heads), prefill_tile_pairs(shape.head_size));
      for (int tile = count - 1; tile >= 0; --tile) tiles.push_back({index, tile});
    }
    pack_tiles(tiles, group.prefill);
  }

  void pack_tiles(const std::vector<Tile>& tiles, AttentionTiles& packed) {
    const auto count = static_cast<int>(tiles.size());
    packed.count = count;
    std::ranges::transform(tiles, take(count, packed.segments, 0).begin(), &Tile::segment);
    std::ranges::transform(tiles, take(count, packed.row_tiles, 0).begin(), &Tile::row_tile);
    take(count, packed.zeros, 0);
  }

  const Batch& batch_;
  const GpuCard& card_;
  const bool is_padded_;
  const int rows_;
  const int segments_;
  const int picks_;
  std::byte* const staging_;
  std::byte* const device_address_;
  Arena arena_;
};

}  // namespace

int64_t pack_batch(const Batch& batch, const StreamSpec& spec, const GpuCard& card,
                   bool has_warpgroups, std::optional<int> padded_rows,
                   std::span<std::byte> staging, std::byte* device_address, DeviceBatch& result) {
  return Packer(batch, card, padded_rows, staging, device_address)
      .pack(spec, has_warpgroups, result);
}

}  // namespace plimsoll::gpu
