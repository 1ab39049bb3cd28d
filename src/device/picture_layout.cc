#include "device/picture_layout.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "device/scan_walk.h"
#include "memory/page_mapper.h"

namespace plimsoll {
namespace {

constexpr int kAlignmentBytes = 256;
// Smaller pictures are done sooner on the CPU. Larger ones would make every slot large.
constexpr int kLeastSidePixels = 64;
constexpr int kMostSidePixels = 4096;
constexpr int64_t kMostFileBytes = 12 * kMiB;
constexpr int64_t kMostConstants = int64_t{1} << 20;

}  // namespace

int64_t SlotNeed::foreign_bytes() const {
  const int64_t surface_bytes = int64_t{surface_width} * surface_height * surface_pixel_bits / 8;
  return round_up(surface_bytes, kMappingBytes) + kMappingBytes + file_bytes;
}

SlotNeed SlotNeed::covering(const SlotNeed& other) const {
  return {std::max(surface_width, other.surface_width),
          std::max(surface_height, other.surface_height),
          std::max(surface_pixel_bits, other.surface_pixel_bits),
          std::max(file_bytes, other.file_bytes),
          std::max(scratch_bytes, other.scratch_bytes),
          std::max(staging_bytes, other.staging_bytes)};
}

PictureLayout::PictureLayout(const BaselineJpeg& jpeg, int64_t file_bytes, int64_t constant_count)
    : constants_offset_bytes(staged_scan_bytes(jpeg)),
      verdict_offset_bytes(round_up(
          constants_offset_bytes + int64_t{sizeof(double)} * constant_count, kAlignmentBytes)) {
  int64_t end_bytes = verdict_offset_bytes;
  for (int plane = 0; plane < jpeg.plane_count; ++plane) {
    plane_offsets_bytes[plane] = end_bytes;
    row_bytes[plane] = round_up(jpeg.plane_width(plane), kAlignmentBytes);
    end_bytes += int64_t{row_bytes[plane]} * round_up(jpeg.plane_height(plane), 16);
  }
  constexpr int kSurfaceStepPixels = 256;
  constexpr int64_t kFileSlackBytes = 128 * kKiB;
  need = {.surface_width = round_up(jpeg.width, kSurfaceStepPixels),
          .surface_height = round_up(jpeg.height, kSurfaceStepPixels),
          .surface_pixel_bits = jpeg.plane_count == 1 || jpeg.chroma_step_y == 2 ? 12 : 24,
          .file_bytes = round_up(file_bytes + kFileSlackBytes, kMappingBytes),
          .scratch_bytes = round_up(end_bytes, kMiB),
          .staging_bytes = round_up(verdict_offset_bytes + kAlignmentBytes, kMiB)};
}

std::optional<SlotNeed> slot_need(std::string_view file, int64_t constant_count) {
  if (std::ssize(file) > kMostFileBytes || constant_count > kMostConstants) return std::nullopt;
  const std::optional<BaselineJpeg> jpeg = read_baseline_jpeg(file);
  if (!jpeg || std::min(jpeg->width, jpeg->height) < kLeastSidePixels ||
      std::max(jpeg->width, jpeg->height) > kMostSidePixels) {
    return std::nullopt;
  }
  return PictureLayout(*jpeg, std::ssize(file), constant_count).need;
}

}  // namespace plimsoll
