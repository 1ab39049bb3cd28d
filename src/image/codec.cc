#include "image/codec.h"

#include <algorithm>

#include "base/error.h"

namespace plimsoll::image {

void fail_truncated(ImageFormat format) {
  fail_input("the {} file is truncated: it ends before its picture does",
             image_format_name(format));
}

void fail_damaged(ImageFormat format, std::string_view detail) {
  fail_input("the {} file is damaged: {}", image_format_name(format), detail);
}

ImageSize checked_size(ImageFormat format, int64_t width, int64_t height) {
  if (std::min(width, height) < 1 || std::max(width, height) > kMostImageSidePixels) {
    fail_input("the {} file is {} x {} pixels, and each side must be from 1 to {}",
               image_format_name(format), width, height, kMostImageSidePixels);
  }
  return {static_cast<int>(width), static_cast<int>(height)};
}

}  // namespace plimsoll::image
