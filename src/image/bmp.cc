#include <algorithm>
#include <bit>
#include <cstdlib>
#include <vector>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "image/codec.h"

namespace plimsoll::image {
namespace {

constexpr ImageFormat kFormat = ImageFormat::kBmp;
constexpr uint32_t kCoreHeaderBytes = 12;
constexpr uint32_t kInfoHeaderBytes = 40;

enum Compression : uint32_t { kNone = 0, kRle8 = 1, kRle4 = 2, kMasks = 3, kAlphaMasks = 6 };

struct BmpFile {
  ImageSize size;
  bool is_top_down = false;
  int pixel_bits = 0;
  uint32_t compression = kNone;
  std::array<uint32_t, 4> masks{};  // red, green, blue, alpha
  Palette palette;
  std::string_view pixels;

  bool has_masks() const { return compression == kMasks || compression == kAlphaMasks; }
  bool has_runs() const { return compression == kRle8 || compression == kRle4; }
  int64_t used_row_bytes() const { return ceil_div(int64_t{size.width} * pixel_bits, 8); }
  int64_t row_bytes() const { return round_up(used_row_bytes(), 4); }
  std::string_view row(int y) const { return pixels.substr(y * row_bytes(), used_row_bytes()); }
};

void check_supported(const BmpFile& bmp) {
  const int bits = bmp.pixel_bits;
  const bool is_direct = bits == 16 || bits == 24 || bits == 32;
  const bool is_indexed = bits == 1 || bits == 2 || bits == 4 || bits == 8;
  if ((bmp.compression == kNone && (is_direct || is_indexed)) || (bmp.has_masks() && is_direct) ||
      (bmp.compression == kRle8 && bits == 8) || (bmp.compression == kRle4 && bits == 4)) {
    return;
  }
  fail_input("the BMP file is of a kind that is not supported: compression {} with {} bits a pixel",
             bmp.compression, bits);
}

// They follow the first 40 bytes of the header, whether it goes on or not.
void read_masks(ByteReader& reader, uint32_t header_bytes, BmpFile& bmp) {
  const bool has_alpha = bmp.compression == kAlphaMasks || header_bytes >= kInfoHeaderBytes + 16;
  for (uint32_t& mask : std::span(bmp.masks).first(has_alpha ? 4 : 3))
    mask = reader.little_endian(4);
}

BmpFile parse(std::string_view file) {
  BmpFile bmp;
  ByteReader reader(kFormat, file);
  reader.take(10);
  const size_t pixels_offset = reader.little_endian(4);
  ByteReader after_header = reader;
  const uint32_t header_bytes = reader.little_endian(4);
  const bool is_core = header_bytes == kCoreHeaderBytes;
  if (!is_core && header_bytes < kInfoHeaderBytes) fail_damaged(kFormat, "its header is too short");
  after_header.take(header_bytes);

  const int64_t width = static_cast<int32_t>(reader.little_endian(is_core ? 2 : 4));
  const int64_t height = static_cast<int32_t>(reader.little_endian(is_core ? 2 : 4));
  bmp.size = checked_size(kFormat, width, std::abs(height));
  bmp.is_top_down = height < 0;
  reader.take(2);
  bmp.pixel_bits = static_cast<int>(reader.little_endian(2));
  uint32_t colour_count = 0;
  if (!is_core) {
    bmp.compression = reader.little_endian(4);
    reader.take(12);
    colour_count = reader.little_endian(4);
    reader.take(4);
  }
  check_supported(bmp);

  if (bmp.has_masks()) {
    read_masks(reader, header_bytes, bmp);
    if (header_bytes == kInfoHeaderBytes) after_header = reader;
  }
  if (bmp.masks == std::array<uint32_t, 4>{}) {
    bmp.masks = {0xff0000, 0xff00, 0xff};
    if (bmp.pixel_bits == 16) bmp.masks = {0x7c00, 0x3e0, 0x1f};
  }
  const auto offset_of = [&](const ByteReader& at) { return file.size() - at.rest().size(); };
  if (bmp.pixel_bits <= 8) {
    const size_t entry_bytes = is_core ? 3 : 4;
    size_t count = size_t{1} << bmp.pixel_bits;
    if (colour_count != 0) count = std::min<size_t>(count, colour_count);
    if (pixels_offset > offset_of(after_header)) {
      count = std::min(count, (pixels_offset - offset_of(after_header)) / entry_bytes);
    }
    for (Rgb& colour : std::span(bmp.palette).first(count)) {
      const std::string_view entry = after_header.take(entry_bytes);
      colour = {static_cast<uint8_t>(entry[2]), static_cast<uint8_t>(entry[1]),
                static_cast<uint8_t>(entry[0])};
    }
  }
  // Some writers leave the offset at zero, or forget the palette in it.
  after_header.take(std::max(pixels_offset, offset_of(after_header)) - offset_of(after_header));
  bmp.pixels = after_header.rest();
  const int64_t needed_bytes = (bmp.size.height - 1) * bmp.row_bytes() + bmp.used_row_bytes();
  if (!bmp.has_runs() && std::ssize(bmp.pixels) < needed_bytes) fail_truncated(kFormat);
  return bmp;
}

StoredImage probe(std::string_view file) {
  const BmpFile bmp = parse(file);
  return {bmp.size, {.mirrors_y = !bmp.is_top_down}, 4 * int64_t{bmp.size.width} + 8 * kKiB};
}

// The first pixel is in a byte's highest bits.
uint8_t index_at(std::string_view bytes, int x, int pixel_bits) {
  const int bit = x * pixel_bits;
  const int shifted = static_cast<uint8_t>(bytes[bit / 8]) >> (8 - pixel_bits - bit % 8);
  return static_cast<uint8_t>(shifted & ((1 << pixel_bits) - 1));
}

void decode_indices(const BmpFile& bmp, const Canvas& canvas) {
  for (int y = 0; y < bmp.size.height; ++y) {
    const std::string_view row = bmp.row(y);
    for (int x = 0; x < bmp.size.width; ++x) {
      canvas.put(x, y, bmp.palette[index_at(row, x, bmp.pixel_bits)]);
    }
  }
}

void decode_runs(const BmpFile& bmp, const Canvas& canvas) {
  enum Escape { kEndOfRow, kEndOfPicture, kJump };
  canvas.fill(bmp.palette[0]);  // for the pixels that are jumped over
  ByteReader reader(kFormat, bmp.pixels);
  const auto [width, height] = bmp.size;
  int x = 0;
  int y = 0;
  const auto put = [&](int count, const auto& index_of) {
    const int start = x;
    for (; x < std::min(start + count, bmp.size.width); ++x) {
      canvas.put(x, y, bmp.palette[index_of(x - start)]);
    }
  };
  while (y < height - 1 || (y == height - 1 && x < width)) {
    const int count = reader.byte();
    const std::string_view value = reader.take(1);
    const int escape = static_cast<uint8_t>(value[0]);
    if (count > 0) {
      put(count,
          [&](int at) { return index_at(value, at % (8 / bmp.pixel_bits), bmp.pixel_bits); });
    } else if (escape == kEndOfPicture) {
      return;
    } else if (escape == kEndOfRow) {
      x = 0;
      ++y;
    } else if (escape == kJump) {
      x = std::min(x + reader.byte(), width);
      y += reader.byte();
    } else {
      const std::string_view indices = reader.take(round_up(escape * bmp.pixel_bits, 16) / 8);
      put(escape, [&](int at) { return index_at(indices, at, bmp.pixel_bits); });
    }
  }
}

// Scales the bits under a mask to a byte.
class Channel {
 public:
  explicit Channel(uint32_t mask, uint8_t absent_level = 0) {
    levels_[0] = absent_level;
    if (mask == 0) return;
    shift_ = std::max<int>(std::countr_zero(mask), static_cast<int>(std::bit_width(mask)) - 8);
    most_ = mask >> shift_;
    for (uint32_t value = 0; value <= most_; ++value) {
      levels_[value] = static_cast<uint8_t>(value * 255 / most_);
    }
  }

  uint8_t level(uint32_t pixel) const { return levels_[pixel >> shift_ & most_]; }

 private:
  int shift_ = 0;
  uint32_t most_ = 0;
  std::array<uint8_t, 256> levels_{};
};

// Writers that declare an alpha channel and leave it at zero do not mean an invisible picture.
bool uses_alpha(const BmpFile& bmp) {
  for (int y = 0; y < bmp.size.height && bmp.masks[3] != 0; ++y) {
    for (ByteReader row(kFormat, bmp.row(y)); !row.rest().empty();) {
      if ((row.little_endian(bmp.pixel_bits / 8) & bmp.masks[3]) != 0) return true;
    }
  }
  return false;
}

void decode_colours(const BmpFile& bmp, const Canvas& canvas) {
  const std::array channels = {Channel(bmp.masks[0]), Channel(bmp.masks[1]), Channel(bmp.masks[2]),
                               Channel(uses_alpha(bmp) ? bmp.masks[3] : 0, 255)};
  std::vector<uint8_t> rgba(channels.size() * bmp.size.width);
  for (int y = 0; y < bmp.size.height; ++y) {
    uint8_t* to = rgba.data();
    for (ByteReader row(kFormat, bmp.row(y)); !row.rest().empty();) {
      const uint32_t pixel = row.little_endian(bmp.pixel_bits / 8);
      for (const Channel& channel : channels) *to++ = channel.level(pixel);
    }
    canvas.flatten(rgba.data(), bmp.size.width);
    canvas.put_row(0, y, rgba.data(), bmp.size.width);
  }
}

void decode(std::string_view file, const Canvas& canvas) {
  const BmpFile bmp = parse(file);
  if (bmp.has_runs()) return decode_runs(bmp, canvas);
  if (bmp.pixel_bits <= 8) return decode_indices(bmp, canvas);
  decode_colours(bmp, canvas);
}

}  // namespace

constinit const Codec kBmpCodec = {probe, decode};

}  // namespace plimsoll::image
