#pragma once

#include <string_view>

#include "image/canvas.h"

namespace plimsoll::image {

inline constexpr std::string_view kExifPrefix{"Exif\0\0", 6};

// `exif` may begin with kExifPrefix. Damaged metadata turns nothing, as in a viewer.
Orientation exif_orientation(std::string_view exif);

}  // namespace plimsoll::image
