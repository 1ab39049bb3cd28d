#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/token.h"
#include "image/processor.h"

namespace plimsoll {

// The sizes of a vision tower that its users need.
struct TowerShape {
  int width = 0;
  int depth = 0;
  int patch_size = 0;
  int merge_size = 1;   // a token is a square of so many patches a side
  int window_side = 0;  // in tokens; 0: no block has windows
  // A token is so many rows of the text's width. The first is its embedding, and each of the others
  // is added to the output of one of the first text layers.
  int output_count = 1;
  int64_t token_pixel_bytes = 0;  // at most, with its share of any margin around the patches

  int token_patches() const { return merge_size * merge_size; }
  // In tokens.
  ImageSize grid_of(ImageSize piece) const {
    return {piece.width / patch_size / merge_size, piece.height / patch_size / merge_size};
  }
};

// How a model takes images.
struct VisionSpec {
  TowerShape tower;
  std::shared_ptr<const ImageProcessor> processor;
  TokenId placeholder = 0;  // stands for an image, and is then repeated for each of its tokens
  std::optional<TokenId> video_placeholder;
  bool has_grid_positions = false;  // M-RoPE
  // The tower's tensors come last. Their names have the first of these prefixes, and a checkpoint
  // may have any.
  size_t first_tensor = 0;
  std::vector<std::string> prefixes;
};

}  // namespace plimsoll
