// Qwen's and GLM's way with pictures.

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "image/processor.h"

namespace plimsoll {
namespace {

constexpr int kSteepestRatio = 200;
constexpr int64_t kMostPixels = int64_t{1} << 29;  // so that a piece's bytes are counted in 32 bits

class GridProcessor final : public ImageProcessor {
 public:
  explicit GridProcessor(const GridSettings& settings) : settings_(settings) {}

  ImageLimits limits(const ImageOptions& options) const override {
    const auto tokens =
        static_cast<int>(std::max<int64_t>(area_of(options).most / token_area(), 1));
    return {tokens, tokens};
  }

  int64_t token_bytes() const override { return token_pixels() * kRgbPixelBytes; }

  ImageLayout lay_out(ImageSize size, const ImageOptions& options) const override {
    if (std::max(size.width, size.height) > kSteepestRatio * std::min(size.width, size.height)) {
      fail_input(
          "it is {} x {} pixels, but this model takes no image that is more than {} times as long "
          "as it is wide; crop it or pad it",
          size.width, size.height, kSteepestRatio);
    }
    const Area area = area_of(options);
    size = thickened(size);
    // Ties go to even, as in Python.
    const double side = settings_.token_side;
    const ImageLayout nearest =
        of_grid(std::nearbyint(size.width / side), std::nearbyint(size.height / side), 0);
    if (counted_area(nearest.scaled) > area.most) return shrunk_to(size, area.most);
    if (counted_area(nearest.scaled) >= std::max<int64_t>(area.least, 1)) return nearest;
    const double factor =
        std::sqrt(static_cast<double>(area.least) / static_cast<double>(counted_area(size)));
    return of_grid(std::ceil(size.width * factor / settings_.token_side),
                   std::ceil(size.height * factor / settings_.token_side), 1);
  }

  ImageLayout lay_out_within(ImageSize size, const ImageOptions& options,
                             int most_tokens) const override {
    const ImageLayout usual = lay_out(size, options);
    const int64_t least_pixels = std::min(area_of(options).least, settings_.min_pixels);
    const int64_t tokens =
        std::max({int64_t{most_tokens}, least_pixels / token_area(), int64_t{1}});
    if (usual.tokens() <= tokens) return usual;
    // The long side of a strip must make up for a short one that was raised to a whole token.
    const ImageSize shrunk = shrunk_to(size, tokens * token_area()).scaled;
    const auto side_tokens = [&](int side) {
      return static_cast<double>(std::min<int64_t>(side / settings_.token_side, tokens));
    };
    return of_grid(side_tokens(shrunk.width), side_tokens(shrunk.height), 1);
  }

  std::vector<std::string> marks(const ImageLayout& /*layout*/) const override { return {"", ""}; }

  int64_t work_bytes(ImageSize size, const ImageLayout& layout) const override {
    return resize_work_bytes(size, layout.piece, settings_.filter);
  }

  void cut(PixelView picture, const ImageLayout& layout, std::span<uint8_t> pieces,
           std::span<std::byte> work) const override {
    resize_image(picture, layout.piece, settings_.filter, pieces, work);
  }

 private:
  struct Area {
    int64_t least = 0;
    int64_t most = 0;
  };

  int64_t token_pixels() const { return int64_t{settings_.token_side} * settings_.token_side; }

  // These two are in the limits' terms.
  int64_t token_area() const { return settings_.counted_frames * token_pixels(); }
  int64_t counted_area(ImageSize size) const { return settings_.counted_frames * size.pixels(); }

  ImageSize thickened(ImageSize size) const {
    const int shorter = std::min(size.width, size.height);
    if (!settings_.enlarges_thin || shorter >= settings_.token_side) return size;
    const double factor = static_cast<double>(settings_.token_side) / shorter;
    return {static_cast<int>(size.width * factor), static_cast<int>(size.height * factor)};
  }

  Area area_of(const ImageOptions& options) const {
    if (options.splits) {
      fail_input("do_image_splitting means nothing to this model; set max_pixels instead");
    }
    const std::optional<int64_t> least =
        options.min_pixels ? options.min_pixels : options.shortest_edge;
    const std::optional<int64_t> most =
        options.max_pixels ? options.max_pixels : options.longest_edge;
    if (least && most && *least > *most) {
      fail_input("min_pixels is {}, which is above max_pixels, {}", *least, *most);
    }
    // A limit that is given moves the model's other one out of its way.
    return {
        std::min(least.value_or(std::min(settings_.min_pixels, most.value_or(kMostPixels))),
                 kMostPixels),
        std::min(most.value_or(std::max(settings_.max_pixels, least.value_or(0))), kMostPixels)};
  }

  ImageLayout of_grid(double columns, double rows, int least_side) const {
    const ImageSize grid{std::max(static_cast<int>(columns), least_side),
                         std::max(static_cast<int>(rows), least_side)};
    const ImageSize size{grid.width * settings_.token_side, grid.height * settings_.token_side};
    return {.scaled = size, .piece = size, .piece_tokens = grid.width * grid.height};
  }

  ImageLayout shrunk_to(ImageSize size, int64_t area) const {
    const double divisor =
        std::sqrt(static_cast<double>(counted_area(size)) / static_cast<double>(area));
    return of_grid(std::floor(size.width / divisor / settings_.token_side),
                   std::floor(size.height / divisor / settings_.token_side), 1);
  }

  const GridSettings settings_;
};

}  // namespace

std::unique_ptr<ImageProcessor> make_grid_processor(const GridSettings& settings) {
  return std::make_unique<GridProcessor>(settings);
}

}  // namespace plimsoll
