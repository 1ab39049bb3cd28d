#include "runner/patch_table.h"

#include <algorithm>

namespace plimsoll {
namespace {

// `common` has what the window's patches share, and the piece's first pixel.
void add_token(const TowerShape& tower, const Patch& common, int token_row, int token_column,
               std::vector<Patch>& patches) {
  for (int inner = 0; inner < tower.token_patches(); ++inner) {
    Patch& patch = patches.emplace_back(common);
    patch.row = static_cast<uint16_t>(token_row * tower.merge_size + inner / tower.merge_size);
    patch.column =
        static_cast<uint16_t>(token_column * tower.merge_size + inner % tower.merge_size);
    patch.first_pixel_byte +=
        tower.patch_size * (patch.row * patch.pixel_row_bytes + patch.column * kRgbPixelBytes);
  }
}

}  // namespace

PatchTable::PatchTable(const TowerShape& tower, std::span<const TowerPiece> pieces) {
  store_rows.reserve(count_tokens(tower, pieces));
  patches.reserve(store_rows.capacity() * tower.token_patches());
  const auto next_rows = [&](int tokens) {
    const auto first = static_cast<int32_t>(patches.size());
    return RowSpan{first, first + tokens * tower.token_patches()};
  };
  Patch common;
  for (const TowerPiece& piece : pieces) {
    const ImageSize grid = tower.grid_of(piece.size);
    const int side = tower.window_side > 0 ? tower.window_side : std::max(grid.width, grid.height);
    common.pixel_row_bytes = piece.size.width * kRgbPixelBytes;
    common.grid_rows = static_cast<uint16_t>(grid.height * tower.merge_size);
    common.grid_columns = static_cast<uint16_t>(grid.width * tower.merge_size);
    common.picture = next_rows(grid.width * grid.height);
    for (int top = 0; top < grid.height; top += side) {
      for (int left = 0; left < grid.width; left += side) {
        const int columns = std::min(side, grid.width - left);
        const int tokens = columns * std::min(side, grid.height - top);
        common.window = next_rows(tokens);
        for (int token = 0; token < tokens; ++token) {
          const int row = top + token / columns;
          const int column = left + token % columns;
          add_token(tower, common, row, column, patches);
          store_rows.push_back(piece.store_row + row * grid.width + column);
        }
      }
    }
    common.first_pixel_byte += static_cast<int32_t>(rgb_bytes(piece.size));
  }
}

int count_tokens(const TowerShape& tower, std::span<const TowerPiece> pieces) {
  int64_t tokens = 0;
  for (const TowerPiece& piece : pieces) tokens += tower.grid_of(piece.size).pixels();
  return static_cast<int>(tokens);
}

}  // namespace plimsoll
