#pragma once

#include "device/baseline_jpeg.h"
#include "device/picture_decoder.h"

namespace plimsoll {

// How a picture lies in its slot. The staging holds the scan, the constants and the verdict. The
// scratch holds a copy of the first two, and then the decoded planes.
struct PictureLayout {
  PictureLayout(const BaselineJpeg& jpeg, int64_t file_bytes, int64_t constant_count);

  int64_t constants_offset_bytes;
  int64_t verdict_offset_bytes;  // also where the copied part ends
  std::array<int64_t, BaselineJpeg::kMostPlanes> plane_offsets_bytes{};
  std::array<int, BaselineJpeg::kMostPlanes> row_bytes{};
  SlotNeed need;
};

}  // namespace plimsoll
