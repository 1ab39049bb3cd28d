#include "device/cuda/prefill_plan.h"

#include <algorithm>
#include <functional>

#include "base/arithmetic.h"

namespace plimsoll::gpu {
namespace {

// A shorter chunk saves less than joining it costs.
constexpr int kFewestChunkRounds = 4;

PrefillTile with_pages(PrefillTile tile, int first_page, int end_page) {
  tile.first_page += first_page;
  tile.page_count = end_page - first_page;
  tile.first_row_token -= first_page * kBlockTokens;
  return tile;
}

// Each with the pages that its rows see.
std::vector<PrefillTile> tiles_of_rows(const std::vector<PrefillTile>& segments,
                                       const AttentionShape& shape) {
  const int tile_rows = hopper_tile_rows(shape);
  std::vector<PrefillTile> tiles;
  for (const PrefillTile& segment : segments) {
    for (int row = 0; row < segment.row_count; row += tile_rows) {
      const PrefillTile tile{.first_row = segment.first_row + row,
                             .row_count = std::min(tile_rows, segment.row_count - row),
                             .first_page = segment.first_page,
                             .first_row_token = segment.first_row_token + row};
      const int first_token =
          shape.window_tokens > 0 ? std::max(tile.first_row_token + 1 - shape.window_tokens, 0) : 0;
      tiles.push_back(with_pages(tile, first_token / kBlockTokens,
                                 ceil_div(tile.first_row_token + tile.row_count, kBlockTokens)));
    }
  }
  return tiles;
}

}  // namespace

PrefillPlan::PrefillPlan(const std::vector<PrefillTile>& segments, const GpuCard& card,
                         const AttentionShape& shape) {
  const std::vector<PrefillTile> whole_tiles = tiles_of_rows(segments, shape);
  const int round_pages = hopper_round_pages(shape.head_size);
  const auto rounds_of = [&](const PrefillTile& tile) {
    return ceil_div(tile.page_count, round_pages);
  };
  int64_t total_rounds = 0;
  for (const PrefillTile& tile : whole_tiles) total_rounds += rounds_of(tile);
  const int wave_tiles = hopper_wave_tiles(card, shape);
  int partials = 0;
  for (PrefillTile tile : whole_tiles) {
    const int64_t rounds = rounds_of(tile);
    const int64_t count = std::min(rounds * wave_tiles / total_rounds, rounds / kFewestChunkRounds);
    if (count < 2) {
      tiles.push_back(tile);
      continue;
    }
    tile.chunk_count = static_cast<int>(count);
    tile.partial = partials;
    split_tiles.push_back(tile);
    const auto border = [&](int index) {
      return std::min(static_cast<int>(rounds * index / count) * round_pages, tile.page_count);
    };
    for (int index = 0; index < count; ++index) {
      tile.partial = partials++;
      tiles.push_back(with_pages(tile, border(index), border(index + 1)));
    }
  }
  // Equal tiles of one segment stay together, and so find each other's pages in L2.
  std::ranges::stable_sort(tiles, std::greater{}, rounds_of);
}

}  // namespace plimsoll::gpu
