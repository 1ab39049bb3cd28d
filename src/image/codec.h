#pragma once

#include <cstdint>
#include <string_view>

#include "image/canvas.h"
#include "image/decode.h"

namespace plimsoll::image {

struct StoredImage {
  ImageSize size;  // before it is turned upright
  Orientation orientation;
  int64_t work_bytes = 0;
};

// decode() gets only files that probe() took.
struct Codec {
  StoredImage (*probe)(std::string_view file);
  void (*decode)(std::string_view file, const Canvas& canvas);
  // Throws if zeros have taken the place of the file's end. `scratch` could hold the picture.
  void (*check_ending)(std::string_view file, uint8_t* scratch) = nullptr;
};

extern const Codec kJpegCodec;
extern const Codec kPngCodec;
extern const Codec kWebpCodec;
extern const Codec kGifCodec;
extern const Codec kBmpCodec;

[[noreturn]] void fail_truncated(ImageFormat format);
[[noreturn]] void fail_damaged(ImageFormat format, std::string_view detail);

// Throws if a side is empty or too long.
ImageSize checked_size(ImageFormat format, int64_t width, int64_t height);

// Reads a file from front to back, and calls it truncated on passing its end.
class ByteReader {
 public:
  ByteReader(ImageFormat format, std::string_view bytes) : format_(format), rest_(bytes) {}

  std::string_view rest() const { return rest_; }

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) fail_truncated(format_);
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  uint8_t byte() { return static_cast<uint8_t>(take(1)[0]); }

  uint32_t little_endian(int bytes) {
    uint32_t value = 0;
    for (int index = 0; index < bytes; ++index) value |= uint32_t{byte()} << (8 * index);
    return value;
  }

  uint32_t big_endian(int bytes) {
    uint32_t value = 0;
    for (int index = 0; index < bytes; ++index) value = value << 8 | byte();
    return value;
  }

 private:
  ImageFormat format_;
  std::string_view rest_;
};

}  // namespace plimsoll::image
