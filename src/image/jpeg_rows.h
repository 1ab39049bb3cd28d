#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "image/jpeg_reader.h"
#include "image/pixels.h"

namespace plimsoll::image {

inline constexpr int kCmykPixelBytes = 4;

struct JpegOptions {
  bool is_grey = false;  // one byte a pixel
  bool uses_fast_idct = false;
  bool needs_end_marker = false;
};

// Decodes a JPEG as it is stored, from the top down.
class JpegRows {
 public:
  JpegRows(std::string_view file, JpegOptions options);

  ImageSize size() const { return size_; }

  void read(uint8_t* row);
  // After the last row. Damage may show only here.
  void finish();

 private:
  JpegReader reader_;
  JpegOptions options_;
  ImageSize size_;
  std::vector<uint8_t> inks_;  // a row of a CMYK file
};

}  // namespace plimsoll::image
