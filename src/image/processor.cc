#include "image/processor.h"

namespace plimsoll {

ImageOptions ImageOptions::over(const ImageOptions& usual) const {
  ImageOptions options = *this;
  // Each limit has two spellings, and either one overrides both.
  if (!min_pixels && !shortest_edge) {
    options.min_pixels = usual.min_pixels;
    options.shortest_edge = usual.shortest_edge;
  }
  if (!max_pixels && !longest_edge) {
    options.max_pixels = usual.max_pixels;
    options.longest_edge = usual.longest_edge;
  }
  if (!splits) options.splits = usual.splits;
  return options;
}

}  // namespace plimsoll
