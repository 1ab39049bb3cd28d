#include "engine/token_positions.h"

#include <algorithm>

namespace plimsoll {

int TokenPositions::Grid::position_of(int token) const {
  return first_position + std::max(size.width, size.height) + token - end_token();
}

TokenPositions::TokenPositions(std::span<const PromptPiece> pieces, const TowerShape& tower) {
  grids_.reserve(pieces.size());
  for (const PromptPiece& piece : pieces) {
    const int token = piece.first_token;
    grids_.push_back({token, grids_.empty() ? token : grids_.back().position_of(token),
                      tower.grid_of(piece.image->layout.piece)});
  }
}

Position TokenPositions::of(int token) const {
  const auto next = std::ranges::upper_bound(grids_, token, {}, &Grid::first_token);
  if (next == grids_.begin()) return {{token, token, token}};
  const Grid& grid = *std::prev(next);
  if (token >= grid.end_token()) {
    const int position = grid.position_of(token);
    return {{position, position, position}};
  }
  const int start = grid.first_position;
  const int inner = token - grid.first_token;
  return {{start, start + inner / grid.size.width, start + inner % grid.size.width}};
}

}  // namespace plimsoll
