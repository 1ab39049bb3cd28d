#pragma once

#include <cstdint>

namespace plimsoll {

struct ImageSize {
  int width = 0;
  int height = 0;

  constexpr int64_t pixels() const { return int64_t{width} * height; }
  bool operator==(const ImageSize&) const = default;
};

struct Rgb {
  uint8_t red = 0;
  uint8_t green = 0;
  uint8_t blue = 0;

  bool operator==(const Rgb&) const = default;
};

inline constexpr int kRgbPixelBytes = 3;

// Rows of interleaved 8-bit RGB, top first, which someone else owns.
struct PixelView {
  const uint8_t* data = nullptr;
  ImageSize size;
  int64_t row_bytes = 0;  // from the start of one row to the start of the next
};

// As JPEG weighs the colours.
constexpr uint8_t grey_level(const uint8_t* rgb) {
  return static_cast<uint8_t>((19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 32768) >> 16);
}

// With no gaps between rows.
constexpr int64_t rgb_bytes(ImageSize size) {
  return size.pixels() * kRgbPixelBytes;
}

}  // namespace plimsoll
