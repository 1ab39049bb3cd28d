#include "device/scan_walk.h"

#include <algorithm>
#include <cstring>
#include <new>

#include "base/arithmetic.h"

namespace plimsoll {
namespace {

constexpr int kSpareBytes = 16;  // a walk reads ahead
// One thread walks each of several intervals.
constexpr int kMostIntervalBytes = 128 << 10;

void fill_table(std::string_view definition, CodeTable& table) {
  const std::string_view symbols = definition.substr(16);
  std::memcpy(table.symbols, symbols.data(), symbols.size());
  int code = 0;
  int index = 0;
  for (int length = 1; length <= 16; ++length, code *= 2) {
    table.index_offsets[length] = index - code;
    const int spare_bits = CodeTable::kQuickBits - length;
    for (const int end = index + static_cast<uint8_t>(definition[length - 1]); index < end;
         ++index, ++code) {
      if (spare_bits < 0) continue;
      std::fill_n(&table.quick[code << spare_bits], 1 << spare_bits,
                  static_cast<uint16_t>(length << 8 | table.symbols[index]));
    }
    table.ends[length] = code << (16 - length);
  }
}

int64_t offsets_bytes_of(const BaselineJpeg& jpeg) {
  return int64_t{sizeof(int)} * (jpeg.interval_count() + 1);
}

}  // namespace

int64_t staged_scan_bytes(const BaselineJpeg& jpeg) {
  return round_up(
      int64_t{sizeof(ScanHead)} + offsets_bytes_of(jpeg) + std::ssize(jpeg.scan) + kSpareBytes, 16);
}

bool stage_scan(const BaselineJpeg& jpeg, std::byte* to) {
  ScanHead& head = *new (to) ScanHead{
      .luma_blocks = jpeg.chroma_step_x * jpeg.chroma_step_y,
      .unit_blocks = jpeg.unit_blocks(),
      .unit_count = jpeg.unit_count(),
      .interval_units = jpeg.restart_units > 0 ? jpeg.restart_units : jpeg.unit_count(),
      .interval_count = jpeg.interval_count()};
  for (size_t plane = 0; plane < static_cast<size_t>(jpeg.plane_count); ++plane) {
    fill_table(jpeg.dc_tables[plane], head.tables[2 * plane]);
    fill_table(jpeg.ac_tables[plane], head.tables[2 * plane + 1]);
  }

  int* const offsets_bytes = reinterpret_cast<int*>(to + sizeof(ScanHead));
  std::byte* const data = to + sizeof(ScanHead) + offsets_bytes_of(jpeg);
  int interval = 0;
  int written_bytes = offsets_bytes[0] = 0;
  const auto end_interval = [&] {
    offsets_bytes[++interval] = written_bytes;
    return head.interval_count == 1 ||
           written_bytes - offsets_bytes[interval - 1] <= kMostIntervalBytes;
  };
  for (std::string_view rest = jpeg.scan; !rest.empty();) {
    const size_t plain_bytes = std::min(rest.find('\xff'), rest.size());
    std::memcpy(data + written_bytes, rest.data(), plain_bytes);
    written_bytes += static_cast<int>(plain_bytes);
    if (plain_bytes == rest.size()) break;
    if (plain_bytes + 1 == rest.size()) return false;
    const int marker = static_cast<uint8_t>(rest[plain_bytes + 1]);
    rest.remove_prefix(plain_bytes + 2);
    constexpr int kFirstRestart = 0xd0;
    if (marker == 0) {
      data[written_bytes++] = std::byte{0xff};
    } else if (marker != kFirstRestart + interval % 8 || interval + 1 == head.interval_count ||
               !end_interval()) {
      return false;
    }
  }
  std::memset(data + written_bytes, 0, kSpareBytes);
  return end_interval() && interval == head.interval_count;
}

}  // namespace plimsoll
