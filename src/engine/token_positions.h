#pragma once

#include <span>
#include <vector>

#include "device/batch.h"
#include "engine/prompt_image.h"
#include "models/vision_spec.h"

namespace plimsoll {

// M-RoPE: an image's tokens take their places from its grid, and the text after it resumes past the
// grid's longer side. With no pieces, a token's position is its index.
class TokenPositions {
 public:
  TokenPositions() = default;
  TokenPositions(std::span<const PromptPiece> pieces, const TowerShape& tower);

  Position of(int token) const;

 private:
  struct Grid {
    int first_token = 0;
    int first_position = 0;
    ImageSize size;

    int end_token() const { return first_token + size.width * size.height; }
    // Of a token of the text that follows.
    int position_of(int token) const;
  };

  std::vector<Grid> grids_;
};

}  // namespace plimsoll
