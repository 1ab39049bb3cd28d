#include "image/jpeg_rows.h"

#include <algorithm>
#include <array>

#include "image/codec.h"

namespace plimsoll::image {

JpegRows::JpegRows(std::string_view file, JpegOptions options) : reader_(file), options_(options) {
  reader_.read_header();
  jpeg_decompress_struct& info = reader_.info();
  const bool is_cmyk = info.num_components == kCmykPixelBytes;
  const J_COLOR_SPACE wanted = options.is_grey ? JCS_GRAYSCALE : JCS_EXT_RGB;
  info.out_color_space = is_cmyk ? JCS_CMYK : wanted;
  if (options.uses_fast_idct) info.dct_method = JDCT_IFAST;
  reader_.run([&] { jpeg_start_decompress(&info); });
  for (const jpeg_component_info& part : std::span(info.comp_info, info.num_components)) {
    if (part.quant_table == nullptr) fail_damaged(ImageFormat::kJpeg, "a channel has no scan");
  }
  size_ = {static_cast<int>(info.output_width), static_cast<int>(info.output_height)};
  if (is_cmyk) inks_.resize(int64_t{size_.width} * kCmykPixelBytes);
}

void JpegRows::read(uint8_t* row) {
  uint8_t* to = inks_.empty() ? row : inks_.data();
  reader_.run([&] {
    while (jpeg_read_scanlines(&reader_.info(), &to, 1) == 0) {
    }
  });
  // The inks are stored inverted, as Adobe began and everyone else followed.
  for (size_t offset = 0; offset < inks_.size(); offset += kCmykPixelBytes) {
    const unsigned light = inks_[offset + 3];
    std::array<uint8_t, kRgbPixelBytes> rgb{};
    for (size_t channel = 0; channel < rgb.size(); ++channel) {
      const unsigned lit = inks_[offset + channel] * light;
      rgb[channel] = options_.is_grey ? lit / 255 : divide_by_255(lit);  // DALI's grey rounds down
    }
    if (options_.is_grey) {
      *row++ = grey_level(rgb.data());
    } else {
      row = std::ranges::copy(rgb, row).out;
    }
  }
}

void JpegRows::finish() {
  reader_.run([&] { jpeg_finish_decompress(&reader_.info()); });
  if (options_.needs_end_marker && reader_.has_passed_end()) fail_truncated(ImageFormat::kJpeg);
}

}  // namespace plimsoll::image
