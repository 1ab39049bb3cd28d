#include "device/scan_walk.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <random>

#include "base/error.h"
#include "device/picture_decoder.h"
#include "image/decode.h"
#include "image/jpeg_reader.h"

namespace plimsoll {
namespace {

struct Kind {
  int planes = 3;
  int step_x = 2;
  int step_y = 2;
  unsigned restart_units = 0;
  int grain_levels = 60;
  bool is_progressive = false;
  ImageSize size{131, 77};
};

std::string jpeg_of(const Kind& kind) {
  jpeg_compress_struct info{};
  jpeg_error_mgr errors{};
  info.err = jpeg_std_error(&errors);
  jpeg_create_compress(&info);
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&info, &bytes, &size);
  info.image_width = kind.size.width;
  info.image_height = kind.size.height;
  info.input_components = kind.planes;
  info.in_color_space = kind.planes == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_set_defaults(&info);
  jpeg_set_quality(&info, 95, TRUE);
  info.comp_info[0].h_samp_factor = kind.step_x;
  info.comp_info[0].v_samp_factor = kind.step_y;
  info.restart_interval = kind.restart_units;
  info.optimize_coding = kind.planes == 1 ? TRUE : FALSE;
  if (kind.is_progressive) jpeg_simple_progression(&info);
  jpeg_start_compress(&info, TRUE);
  std::mt19937 random(1);
  std::vector<uint8_t> row(static_cast<size_t>(kind.size.width) * kind.planes);
  while (info.next_scanline < info.image_height) {
    for (uint8_t& level : row) level = 100 + random() % kind.grain_levels;
    uint8_t* start = row.data();
    jpeg_write_scanlines(&info, &start, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  std::string file(bytes, bytes + size);
  std::free(bytes);
  return file;
}

bool passes_for_whole(std::string_view file) {
  const std::optional<BaselineJpeg> jpeg = read_baseline_jpeg(file);
  if (!jpeg) return false;
  std::vector<std::byte> staged(staged_scan_bytes(*jpeg));
  if (!stage_scan(*jpeg, staged.data())) return false;
  const auto& head = *reinterpret_cast<const ScanHead*>(staged.data());
  const StagedScan scan(staged.data(), head.interval_count);
  for (int interval = 0; interval < head.interval_count; ++interval) {
    if (!scan.is_interval_whole(head, interval)) return false;
  }
  return true;
}

bool decodes(std::string_view file) {
  try {
    std::vector<uint8_t> rgb(rgb_bytes(probe_image(file).size));
    decode_image(file, {}, rgb);
    return true;
  } catch (const Error&) {
    return false;
  }
}

// The last is flat, so several of its blocks fit into one byte.
constexpr Kind kKinds[] = {{}, {3, 2, 1}, {3, 1, 1, 5}, {3, 2, 2, 1}, {1, 1, 1}, {1, 1, 1, 0, 1}};

TEST(ScanWalk, WholeFilesPass) {
  for (const Kind& kind : kKinds) EXPECT_TRUE(passes_for_whole(jpeg_of(kind)));
}

TEST(ScanWalk, NothingPassesThatLibjpegRefuses) {
  std::mt19937 random(2);
  int refused = 0;
  for (const Kind& kind : kKinds) {
    const std::string whole = jpeg_of(kind);
    const size_t scan_bytes = read_baseline_jpeg(whole).value_or(BaselineJpeg{}).scan.size();
    for (int round = 0; round < 200; ++round) {
      std::string file = whole;
      const size_t at = whole.size() - 3 - random() % scan_bytes;
      file.replace(at, random() % 30, random() % 30, static_cast<char>(random()));
      if (decodes(file)) continue;
      ++refused;
      EXPECT_FALSE(passes_for_whole(file)) << "round " << round;
    }
  }
  EXPECT_GT(refused, 600);
}

TEST(SlotNeed, OnlyPlainFilesOfModerateSizeHaveOne) {
  const std::string plain = jpeg_of({});
  EXPECT_TRUE(slot_need(plain, 6));
  EXPECT_FALSE(slot_need(jpeg_of({.is_progressive = true}), 6));
  EXPECT_FALSE(slot_need(jpeg_of({.step_x = 4, .step_y = 1}), 6));
  EXPECT_FALSE(slot_need(jpeg_of({.size = {4097, 64}}), 6));
  for (size_t bytes = 0; bytes < 700; ++bytes) EXPECT_FALSE(slot_need(plain.substr(0, bytes), 6));
}

TEST(SlotNeed, AWideAndATallPictureNeedASquare) {
  const SlotNeed wide = slot_need(jpeg_of({.size = {4096, 64}}), 0).value_or(SlotNeed{});
  const SlotNeed tall =
      slot_need(jpeg_of({3, 1, 1, 0, 60, false, {64, 4096}}), 0).value_or(SlotNeed{});
  EXPECT_LT(wide.foreign_bytes(), 8 << 20);
  EXPECT_GT(wide.covering(tall).foreign_bytes(), 4096 * 4096 * 3);
}

}  // namespace
}  // namespace plimsoll
