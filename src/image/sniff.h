#pragma once

#include <string_view>

#include "image/decode.h"

namespace plimsoll::image {

// By its first bytes. The error for any other file says what it seems to be.
ImageFormat sniff_format(std::string_view file);

}  // namespace plimsoll::image
