// The way of Idefics3 and SmolVLM with pictures.

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "image/processor.h"

namespace plimsoll {
namespace {

constexpr int kLongestEdge = 4096;
constexpr std::string_view kFence = "<fake_token_around_image>";

// The longer side becomes `long_side`, and the other follows, rounded down.
ImageSize with_long_side(ImageSize size, int long_side) {
  const double ratio = static_cast<double>(size.width) / size.height;
  if (size.width >= size.height) return {long_side, static_cast<int>(long_side / ratio)};
  return {static_cast<int>(long_side * ratio), long_side};
}

PixelView view_of(std::span<const uint8_t> rgb, ImageSize size) {
  return {rgb.data(), size, int64_t{size.width} * kRgbPixelBytes};
}

class TileProcessor final : public ImageProcessor {
 public:
  explicit TileProcessor(const TileSettings& settings) : settings_(settings) {}

  ImageLimits limits(const ImageOptions& options) const override {
    return {lay_out({1, 1}, options).tokens(), settings_.tile_tokens};
  }

  int64_t token_bytes() const override {
    constexpr int kCopies = 3;  // scaled, stretched, and in tiles
    return kCopies * ceil_div(rgb_bytes(tile()), settings_.tile_tokens);
  }

  ImageLayout lay_out(ImageSize size, const ImageOptions& options) const override {
    if (options.min_pixels || options.max_pixels || options.shortest_edge) {
      fail_input(
          "min_pixels and max_pixels mean nothing to this model, which cuts images into tiles; set "
          R"(mm_processor_kwargs to {{"size": {{"longest_edge": {}}}}} instead)",
          2 * settings_.tile_side);
    }
    if (options.longest_edge > kLongestEdge) {
      fail_input("longest_edge is {}, but it can be {} at most", *options.longest_edge,
                 kLongestEdge);
    }
    const auto edge = static_cast<int>(options.longest_edge.value_or(settings_.longest_edge));
    ImageSize scaled = with_long_side(size, edge);
    int& short_side = size.width >= size.height ? scaled.height : scaled.width;
    short_side = std::max(round_up(short_side, 2), 1);
    const int64_t tiles = options.splits.value_or(settings_.splits) ? grid_of(scaled).pixels() : 1;
    return {.scaled = scaled,
            .piece = tile(),
            .piece_count = static_cast<int>(tiles > 1 ? tiles + 1 : 1),
            .piece_tokens = settings_.tile_tokens};
  }

  ImageLayout lay_out_within(ImageSize size, const ImageOptions& options,
                             int most_tokens) const override {
    ImageOptions smaller = options;
    ImageLayout layout = lay_out(size, options);
    while (layout.tokens() > most_tokens && layout.piece_count > 1) {
      const ImageSize grid = grid_of(layout.scaled);
      smaller.longest_edge = int64_t{std::max(grid.width, grid.height) - 1} * settings_.tile_side;
      layout = lay_out(size, smaller);
    }
    return layout;
  }

  std::vector<std::string> marks(const ImageLayout& layout) const override {
    const int columns = grid_of(layout.scaled).width;
    std::vector<std::string> marks;
    marks.reserve(layout.piece_count + 1);
    for (int tile = 0; tile + 1 < layout.piece_count; ++tile) {
      marks.push_back(fmt::format("{}{}<row_{}_col_{}>",
                                  tile > 0 && tile % columns == 0 ? "\n" : "", kFence,
                                  tile / columns + 1, tile % columns + 1));
    }
    marks.push_back(fmt::format("{}{}<global-img>", marks.empty() ? "" : "\n\n", kFence));
    marks.emplace_back(kFence);
    return marks;
  }

  int64_t work_bytes(ImageSize size, const ImageLayout& layout) const override {
    const ImageSize stretched = stretched_size(layout);
    const Filter filter = settings_.filter;
    return rgb_bytes(layout.scaled) + rgb_bytes(stretched) +
           std::max({resize_work_bytes(size, layout.scaled, filter),
                     resize_work_bytes(layout.scaled, stretched, filter),
                     resize_work_bytes(stretched, tile(), filter)});
  }

  void cut(PixelView picture, const ImageLayout& layout, std::span<uint8_t> pieces,
           std::span<std::byte> work) const override {
    const auto resized = [&](PixelView from, ImageSize size) {
      const std::span rgb(reinterpret_cast<uint8_t*>(work.data()), rgb_bytes(size));
      work = work.subspan(rgb.size());
      resize_image(from, size, settings_.filter, rgb, work);
      return view_of(rgb, size);
    };
    const PixelView whole = resized(resized(picture, layout.scaled), stretched_size(layout));
    const int side = settings_.tile_side;
    const int64_t line_bytes = int64_t{side} * kRgbPixelBytes;
    const int columns = whole.size.width / side;
    uint8_t* to = pieces.data();
    for (int tile = 0; tile + 1 < layout.piece_count; ++tile) {
      const uint8_t* line =
          whole.data + whole.row_bytes * side * (tile / columns) + line_bytes * (tile % columns);
      for (int y = 0; y < side; ++y, line += whole.row_bytes)
        to = std::copy_n(line, line_bytes, to);
    }
    resize_image(whole, tile(), settings_.filter, pieces.last(rgb_bytes(tile())), work);
  }

 private:
  ImageSize tile() const { return {settings_.tile_side, settings_.tile_side}; }

  // In tiles.
  ImageSize grid_of(ImageSize scaled) const {
    const int side = settings_.tile_side;
    const ImageSize grown =
        with_long_side(scaled, round_up(std::max(scaled.width, scaled.height), side));
    return {std::max(ceil_div(grown.width, side), 1), std::max(ceil_div(grown.height, side), 1)};
  }

  ImageSize stretched_size(const ImageLayout& layout) const {
    const ImageSize grid = layout.piece_count > 1 ? grid_of(layout.scaled) : ImageSize{1, 1};
    return {grid.width * settings_.tile_side, grid.height * settings_.tile_side};
  }

  const TileSettings settings_;
};

}  // namespace

std::unique_ptr<ImageProcessor> make_tile_processor(const TileSettings& settings) {
  return std::make_unique<TileProcessor>(settings);
}

}  // namespace plimsoll
