#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "image/pixels.h"

namespace plimsoll::image {

// What turns the stored picture upright: the mirrors first, then the transposition.
struct Orientation {
  bool mirrors_x = false;
  bool mirrors_y = false;
  bool transposes = false;

  bool operator==(const Orientation&) const = default;

  ImageSize upright(ImageSize stored) const {
    return transposes ? ImageSize{stored.height, stored.width} : stored;
  }
};

using Palette = std::array<Rgb, 256>;

// The upright result, addressed by the coordinates of the stored picture.
class Canvas {
 public:
  // With no background, alpha is dropped and the colour under it shows.
  Canvas(ImageSize stored, Orientation orientation, std::optional<Rgb> background, uint8_t* rgb);

  std::optional<Rgb> background() const { return background_; }

  // Null unless rows can be decoded in place.
  uint8_t* direct_row(int y) const { return is_upright_ ? at(0, y) : nullptr; }

  void fill(Rgb colour) const;
  void put(int x, int y, Rgb colour) const { store(at(x, y), colour); }
  // Pixels `x_step` apart.
  void put_row(int x, int y, const uint8_t* rgb, int count, int x_step = 1) const;
  // Faster than row by row, where rows become columns.
  void put_block(int x, int y, PixelView block) const;

  // Turns `count` RGBA pixels into RGB over the background, at the start of the same buffer.
  void flatten(uint8_t* rgba, int64_t count) const;

 private:
  static void store(uint8_t* pixel, Rgb colour) {
    pixel[0] = colour.red;
    pixel[1] = colour.green;
    pixel[2] = colour.blue;
  }

  uint8_t* at(int x, int y) const { return origin_ + x * x_step_bytes_ + y * y_step_bytes_; }

  ImageSize stored_;
  bool is_upright_;
  std::optional<Rgb> background_;
  uint8_t* rgb_;
  uint8_t* origin_;
  int64_t x_step_bytes_;
  int64_t y_step_bytes_;
};

// To the nearest whole number.
constexpr uint8_t divide_by_255(unsigned value) {
  return static_cast<uint8_t>((value + 127) / 255);
}

}  // namespace plimsoll::image
