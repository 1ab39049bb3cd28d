#pragma once

#include <cstdint>
#include <string_view>

#include "image/pixels.h"

namespace plimsoll::image {

// The most that libwebp allocates for a lossless stream, which begins at its transforms.
//
// A stream may name 65,536 sets of prefix codes, whose tables take over a gigabyte. libwebp has no
// limit and no allocator hook, so this reads the stream as far as that count.
int64_t lossless_webp_work_bytes(std::string_view stream, ImageSize size);

}  // namespace plimsoll::image
