#include "device/baseline_jpeg.h"

#include "base/arithmetic.h"

namespace plimsoll {
namespace {

enum Marker : uint8_t {
  kBaselineFrame = 0xc0,
  kHuffmanTables = 0xc4,
  kScanStart = 0xda,
  kQuantisationTables = 0xdb,
  kRestartInterval = 0xdd,
  kFirstApplication = 0xe0,
  kAdobe = 0xee,
  kLastApplication = 0xef,
  kComment = 0xfe,
};

constexpr int kBlockSide = 8;

// Past the end it reads 0, and the lengths that are checked then fail.
int byte_at(std::string_view bytes, size_t index) {
  return index < bytes.size() ? static_cast<uint8_t>(bytes[index]) : 0;
}

int word_at(std::string_view bytes, size_t index) {
  return byte_at(bytes, index) << 8 | byte_at(bytes, index + 1);
}

// Each function gives false for what is not plain.
class HeaderReader {
 public:
  bool read(int marker, std::string_view body) {
    switch (marker) {
      case kBaselineFrame:
        return read_frame(body);
      case kHuffmanTables:
        return read_huffman_tables(body);
      case kQuantisationTables:
        return read_quantisation_tables(body);
      case kRestartInterval:
        jpeg.restart_units = word_at(body, 0);
        return body.size() == 2;
      case kScanStart:
        return read_scan_header(body);
      case kAdobe:  // its transform 1 is YCbCr
        return !body.starts_with("Adobe") || byte_at(body, 11) == 1;
      default:
        return marker == kComment || (marker >= kFirstApplication && marker <= kLastApplication);
    }
  }

  BaselineJpeg jpeg;

 private:
  bool read_frame(std::string_view body) {
    const int planes = byte_at(body, 5);
    if (jpeg.plane_count != 0 || (planes != 1 && planes != 3)) return false;
    if (std::ssize(body) != 6 + 3 * planes || byte_at(body, 0) != 8) return false;
    frame_ = body.substr(6);
    jpeg.height = word_at(body, 1);
    jpeg.width = word_at(body, 3);
    jpeg.plane_count = planes;
    const int sampling = byte_at(frame_, 1);
    jpeg.chroma_step_x = sampling >> 4;
    jpeg.chroma_step_y = sampling & 15;
    if (planes == 1) return sampling == 0x11;
    const bool is_rgb = frame_[0] == 'R';
    return !is_rgb && byte_at(frame_, 4) == 0x11 && byte_at(frame_, 7) == 0x11 &&
           (sampling == 0x11 || sampling == 0x21 || sampling == 0x22);
  }

  bool read_huffman_tables(std::string_view body) {
    while (!body.empty()) {
      const int kind = byte_at(body, 0) >> 4;
      const int number = byte_at(body, 0) & 15;
      size_t symbols = 0;
      int codes = 0;
      for (int bits = 1; bits <= 16; ++bits) {
        symbols += byte_at(body, bits);
        codes = 2 * codes + byte_at(body, bits);
        if (codes >= 1 << bits) return false;  // no code may be all ones
      }
      if (kind > 1 || number > 1 || symbols > 256 || body.size() < 17 + symbols) return false;
      for (size_t index = 0; kind == 0 && index < symbols; ++index) {
        if (byte_at(body, 17 + index) > 15) return false;
      }
      huffman_tables_[kind][number] = body.substr(1, 16 + symbols);
      body.remove_prefix(17 + symbols);
    }
    return true;
  }

  bool read_quantisation_tables(std::string_view body) {
    constexpr size_t kTableBytes = 1 + kBlockSide * kBlockSide;
    for (; body.size() >= kTableBytes && byte_at(body, 0) < 4; body.remove_prefix(kTableBytes)) {
      has_quantisation_table_[byte_at(body, 0)] = true;
    }
    return body.empty();
  }

  bool read_scan_header(std::string_view body) {
    const size_t planes = jpeg.plane_count;
    if (planes == 0 || body.size() != 4 + 2 * planes) return false;
    for (size_t plane = 0; plane < planes; ++plane) {
      const int dc = byte_at(body, 2 + 2 * plane) >> 4;
      const int ac = byte_at(body, 2 + 2 * plane) & 15;
      const int quantisation = byte_at(frame_, 2 + 3 * plane);
      if (body[1 + 2 * plane] != frame_[3 * plane] || dc > 1 || ac > 1) return false;
      if (quantisation > 3 || !has_quantisation_table_[quantisation]) return false;
      jpeg.dc_tables[plane] = huffman_tables_[0][dc];
      jpeg.ac_tables[plane] = huffman_tables_[1][ac];
      if (jpeg.dc_tables[plane].empty() || jpeg.ac_tables[plane].empty()) return false;
    }
    constexpr std::string_view kEveryCoefficient("\x00\x3f\x00", 3);
    return byte_at(body, 0) == jpeg.plane_count && body.ends_with(kEveryCoefficient);
  }

  std::string_view frame_;  // three bytes a plane: its name, its sampling and its table
  std::array<std::array<std::string_view, 2>, 2> huffman_tables_;
  std::array<bool, 4> has_quantisation_table_{};
};

}  // namespace

int BaselineJpeg::plane_width(int plane) const {
  return plane == 0 ? width : ceil_div(width, chroma_step_x);
}

int BaselineJpeg::plane_height(int plane) const {
  return plane == 0 ? height : ceil_div(height, chroma_step_y);
}

int BaselineJpeg::unit_count() const {
  return ceil_div(width, kBlockSide * chroma_step_x) * ceil_div(height, kBlockSide * chroma_step_y);
}

int BaselineJpeg::interval_count() const {
  return restart_units > 0 ? ceil_div(unit_count(), restart_units) : 1;
}

std::optional<BaselineJpeg> read_baseline_jpeg(std::string_view file) {
  if (file.size() < 4 || !file.starts_with("\xff\xd8") || !file.ends_with("\xff\xd9")) return {};
  std::string_view rest = file.substr(2, file.size() - 4);
  HeaderReader reader;
  for (int marker = 0; marker != kScanStart;) {
    marker = byte_at(rest, 1);
    const size_t bytes = word_at(rest, 2);
    if (byte_at(rest, 0) != 0xff || bytes < 2 || 2 + bytes > rest.size()) return {};
    if (!reader.read(marker, rest.substr(4, bytes - 2))) return {};
    rest.remove_prefix(2 + bytes);
  }
  reader.jpeg.scan = rest;
  return reader.jpeg;
}

}  // namespace plimsoll
