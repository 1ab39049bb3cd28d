#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "image/pixels.h"

namespace plimsoll {

enum class Filter { kBilinear, kBicubic, kLanczos };

// For the filter's weights and a few rows.
int64_t resize_work_bytes(ImageSize from, ImageSize to, Filter filter);

// Gives the same bytes as Pillow's Image.resize, and allocates nothing. `rgb` holds rgb_bytes(to),
// and `work` resize_work_bytes() at any alignment.
void resize_image(PixelView from, ImageSize to, Filter filter, std::span<uint8_t> rgb,
                  std::span<std::byte> work);

}  // namespace plimsoll
