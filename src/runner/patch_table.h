#pragma once

#include <span>
#include <vector>

#include "device/tower_operations.h"
#include "models/vision_spec.h"
#include "runner/step.h"

namespace plimsoll {

// The order in which pieces pass a tower: window by window, in a window token by token, and in a
// token patch by patch, each in row order. The pieces' pixels lie one after another.
struct PatchTable {
  PatchTable(const TowerShape& tower, std::span<const TowerPiece> pieces);

  std::vector<Patch> patches;
  std::vector<int32_t> store_rows;  // one a token
};

int count_tokens(const TowerShape& tower, std::span<const TowerPiece> pieces);

}  // namespace plimsoll
