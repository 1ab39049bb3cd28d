#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "image/canvas.h"
#include "image/pixels.h"

// A bad file throws an Error of kind kInvalidInput, whose message can follow "Image 2: ".

namespace plimsoll {

enum class ImageFormat { kJpeg, kPng, kWebp, kGif, kBmp };

// "JPEG", "WebP".
std::string_view image_format_name(ImageFormat format);

// A file with a longer side is refused.
inline constexpr int kMostImageSidePixels = 65535;

struct ImageHeader {
  ImageFormat format = ImageFormat::kJpeg;
  ImageSize size;          // upright, after the EXIF rotation
  int64_t work_bytes = 0;  // the most that decode_image() allocates
  image::Orientation exif;
};

// Reads headers only, and allocates next to nothing. The format comes from the bytes.
ImageHeader probe_image(std::string_view file);

// Writes the upright picture, or an animation's first frame, with anything transparent blended
// onto `background`. `rgb` holds rgb_bytes(probe_image(file).size), and nothing of use after an
// error.
void decode_image(std::string_view file, Rgb background, std::span<uint8_t> rgb);

// As decode_image(), but as a pipeline wants it: not turned by `exif`, and with alpha dropped. The
// file may be padded with zeros. A JPEG goes through JpegRows instead.
void decode_stored_image(std::string_view file, std::span<uint8_t> rgb);

}  // namespace plimsoll
