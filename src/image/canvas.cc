#include "image/canvas.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace plimsoll::image {

Canvas::Canvas(ImageSize stored, Orientation orientation, std::optional<Rgb> background,
               uint8_t* rgb)
    : stored_(stored),
      is_upright_(orientation == Orientation{}),
      background_(background),
      rgb_(rgb),
      origin_(rgb),
      x_step_bytes_(int64_t{kRgbPixelBytes} * (orientation.transposes ? stored.height : 1)),
      y_step_bytes_(int64_t{kRgbPixelBytes} * (orientation.transposes ? 1 : stored.width)) {
  if (orientation.mirrors_x) {
    origin_ = at(stored.width - 1, 0);
    x_step_bytes_ = -x_step_bytes_;
  }
  if (orientation.mirrors_y) {
    origin_ = at(0, stored.height - 1);
    y_step_bytes_ = -y_step_bytes_;
  }
}

void Canvas::fill(Rgb colour) const {
  const int64_t end = rgb_bytes(stored_);
  for (int64_t offset = 0; offset < end; offset += kRgbPixelBytes) store(rgb_ + offset, colour);
}

void Canvas::put_row(int x, int y, const uint8_t* rgb, int count, int x_step) const {
  uint8_t* const to = at(x, y);
  const int64_t step_bytes = x_step * x_step_bytes_;
  if (step_bytes == kRgbPixelBytes) {
    std::memcpy(to, rgb, count * step_bytes);
    return;
  }
  for (int64_t index = 0; index < count; ++index) {
    std::memcpy(to + index * step_bytes, rgb + index * kRgbPixelBytes, kRgbPixelBytes);
  }
}

void Canvas::put_block(int x, int y, PixelView block) const {
  // A tile's cache lines stay near until they are full.
  constexpr int kTilePixels = 64;
  const int tile_width = std::abs(x_step_bytes_) == kRgbPixelBytes ? block.size.width : kTilePixels;
  for (int left = 0; left < block.size.width; left += tile_width) {
    const uint8_t* const tile = block.data + int64_t{left} * kRgbPixelBytes;
    const int count = std::min(tile_width, block.size.width - left);
    for (int row = 0; row < block.size.height; ++row) {
      put_row(x + left, y + row, tile + row * block.row_bytes, count);
    }
  }
}

void Canvas::flatten(uint8_t* rgba, int64_t count) const {
  const bool blends = background_.has_value();
  const Rgb behind = background_.value_or(Rgb{});
  for (int64_t index = 0; index < count; ++index) {
    const uint8_t* const pixel = rgba + index * 4;
    const unsigned alpha = pixel[3];
    Rgb colour{pixel[0], pixel[1], pixel[2]};
    if (alpha != 255 && blends) {
      const auto blend = [alpha](unsigned front, unsigned back) {
        return divide_by_255(front * alpha + back * (255 - alpha));
      };
      colour = {blend(colour.red, behind.red), blend(colour.green, behind.green),
                blend(colour.blue, behind.blue)};
    }
    store(rgba + index * kRgbPixelBytes, colour);
  }
}

}  // namespace plimsoll::image
