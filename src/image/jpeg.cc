#include <algorithm>
#include <vector>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "image/codec.h"
#include "image/exif.h"
#include "image/jpeg_rows.h"

namespace plimsoll::image {
namespace {

constexpr int kStripRows = 16;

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

void decode(std::string_view file, const Canvas& canvas) {
  JpegRows rows(file, {});
  const auto [width, height] = rows.size();
  const int64_t row_bytes = int64_t{width} * kRgbPixelBytes;
  const bool is_direct = canvas.direct_row(0) != nullptr;
  std::vector<uint8_t> strip(is_direct ? 0 : kStripRows * row_bytes);
  for (int top = 0; top < height; top += kStripRows) {
    const int count = std::min(kStripRows, height - top);
    for (int row = 0; row < count; ++row) {
      rows.read(is_direct ? canvas.direct_row(top + row) : strip.data() + row * row_bytes);
    }
    if (!is_direct) canvas.put_block(0, top, {strip.data(), {width, count}, row_bytes});
  }
  rows.finish();
}

}  // namespace

constinit const Codec kJpegCodec = {probe, decode};

}  // namespace plimsoll::image
