#include <algorithm>
#include <vector>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "image/codec.h"
#include "image/exif.h"
#include "image/jpeg_reader.h"

namespace plimsoll::image {
namespace {

constexpr int kStripRows = 16;
constexpr int kCmykPixelBytes = 4;

int64_t work_bytes(const jpeg_decompress_struct& info, bool has_many_scans) {
  constexpr int64_t kTableBytes = 128 * kKiB;
  // A row of blocks, its context above and below, and an upsampled row, with some to spare.
  constexpr int kRowsPerSamplingStep = DCTSIZE + 4;
  const int64_t padded_width = int64_t{info.image_width} + 128;
  int64_t bytes =
      kTableBytes + padded_width * kStripRows * kCmykPixelBytes +
      padded_width * info.num_components * info.max_v_samp_factor * kRowsPerSamplingStep;
  if (has_many_scans) {
    for (const jpeg_component_info& part : std::span(info.comp_info, info.num_components)) {
      const int64_t rows = round_up(int64_t{part.height_in_blocks}, part.v_samp_factor);
      const int64_t columns = round_up(int64_t{part.width_in_blocks}, part.h_samp_factor);
      bytes += rows * (columns * int64_t{sizeof(JBLOCK)} + int64_t{sizeof(JBLOCKROW)}) + 16 * kKiB;
    }
  }
  return bytes;
}

StoredImage probe(std::string_view file) {
  JpegReader reader(file);
  reader.read_header();
  const jpeg_decompress_struct& info = reader.info();
  return {checked_size(ImageFormat::kJpeg, info.image_width, info.image_height),
          exif_orientation(reader.exif()), work_bytes(info, reader.has_many_scans())};
}

// In place. The inks are stored inverted, as Adobe began and everyone else followed.
void cmyk_to_rgb(uint8_t* row, int64_t width) {
  for (int64_t x = 0; x < width; ++x) {
    const unsigned light = row[x * kCmykPixelBytes + 3];
    for (int channel = 0; channel < kRgbPixelBytes; ++channel) {
      row[x * kRgbPixelBytes + channel] = divide_by_255(row[x * kCmykPixelBytes + channel] * light);
    }
  }
}

void decode(std::string_view file, const Canvas& canvas) {
  JpegReader reader(file);
  reader.read_header();
  jpeg_decompress_struct& info = reader.info();
  const bool is_cmyk = info.num_components == 4;
  info.out_color_space = is_cmyk ? JCS_CMYK : JCS_EXT_RGB;
  reader.run([&] { jpeg_start_decompress(&info); });
  for (const jpeg_component_info& part : std::span(info.comp_info, info.num_components)) {
    if (part.quant_table == nullptr) fail_damaged(ImageFormat::kJpeg, "a channel has no scan");
  }

  const int width = static_cast<int>(info.output_width);
  const int height = static_cast<int>(info.output_height);
  const int64_t row_bytes = int64_t{width} * info.output_components;
  const bool is_direct = !is_cmyk && canvas.direct_row(0) != nullptr;
  std::vector<uint8_t> strip(is_direct ? 0 : kStripRows * row_bytes);
  for (int top = 0; top < height; top += kStripRows) {
    const int count = std::min(kStripRows, height - top);
    std::array<uint8_t*, kStripRows> rows{};
    for (int row = 0; row < count; ++row) {
      rows[row] = is_direct ? canvas.direct_row(top + row) : strip.data() + row * row_bytes;
    }
    reader.run([&] {
      for (int done = 0; done < count;) {
        done += static_cast<int>(jpeg_read_scanlines(&info, &rows[done], count - done));
      }
    });
    if (is_direct) continue;
    for (int row = 0; row < count && is_cmyk; ++row) cmyk_to_rgb(rows[row], width);
    canvas.put_block(0, top, {strip.data(), {width, count}, row_bytes});
  }
  reader.run([&] { jpeg_finish_decompress(&info); });
}

}  // namespace

constinit const Codec kJpegCodec = {probe, decode};

}  // namespace plimsoll::image
