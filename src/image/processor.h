#pragma once

// How a model wants its pictures: at what size, cut how, and between which marks.

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "image/pixels.h"
#include "image/resize.h"

namespace plimsoll {

// What mm_processor_kwargs may change. A processor refuses those that mean nothing to it.
struct ImageOptions {
  std::optional<int64_t> min_pixels;
  std::optional<int64_t> max_pixels;
  // `size`, as transformers has it: areas for a grid, and for tiles the longer side.
  std::optional<int64_t> shortest_edge;
  std::optional<int64_t> longest_edge;
  std::optional<bool> splits;  // do_image_splitting

  bool operator==(const ImageOptions&) const = default;
  // These, with `usual` wherever these are silent.
  ImageOptions over(const ImageOptions& usual) const;
};

// An image becomes pieces of one size, each of which passes the vision tower by itself.
struct ImageLayout {
  ImageSize scaled;  // the picture that the pieces are made from
  ImageSize piece;
  int piece_count = 1;
  int piece_tokens = 0;

  bool operator==(const ImageLayout&) const = default;
  int tokens() const { return piece_count * piece_tokens; }
  int64_t pixel_bytes() const { return piece_count * rgb_bytes(piece); }
};

struct ImageLimits {
  int tokens = 0;        // of the largest image
  int piece_tokens = 0;  // of the largest piece
};

// Immutable, so any thread may use it. Bad options and shapes throw kInvalidInput.
class ImageProcessor {
 public:
  virtual ~ImageProcessor() = default;

  virtual ImageLimits limits(const ImageOptions& options) const = 0;
  // The most that a token's pixels take, with the pictures that they pass through on the way.
  virtual int64_t token_bytes() const = 0;

  // As the model's own processor does it.
  virtual ImageLayout lay_out(ImageSize size, const ImageOptions& options) const = 0;
  // The largest layout within so many tokens, or else the smallest that the model was made for.
  virtual ImageLayout lay_out_within(ImageSize size, const ImageOptions& options,
                                     int most_tokens) const = 0;
  // The text before each piece, and then the text after the last.
  virtual std::vector<std::string> marks(const ImageLayout& layout) const = 0;

  virtual int64_t work_bytes(ImageSize size, const ImageLayout& layout) const = 0;
  // Writes the pieces one after another, in layout.pixel_bytes().
  virtual void cut(PixelView picture, const ImageLayout& layout, std::span<uint8_t> pieces,
                   std::span<std::byte> work) const = 0;
};

// One piece that keeps the picture's proportions, with sides that are multiples of a token's.
struct GridSettings {
  int token_side = 0;
  int64_t min_pixels = 0;
  int64_t max_pixels = 0;
  Filter filter = Filter::kBicubic;
  int counted_frames = 1;      // the limits are on so many times the area
  bool enlarges_thin = false;  // a side shorter than a token's is first brought up to it
};
std::unique_ptr<ImageProcessor> make_grid_processor(const GridSettings& settings);

// Square tiles in row order, and then the whole picture squeezed into one more.
struct TileSettings {
  int tile_side = 0;
  int tile_tokens = 0;
  int longest_edge = 0;
  bool splits = true;
  Filter filter = Filter::kLanczos;
};
std::unique_ptr<ImageProcessor> make_tile_processor(const TileSettings& settings);

}  // namespace plimsoll
