#pragma once

// A GPU's hardware JPEG decoder, and the passes that follow it.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "device/picture_pass.h"

namespace plimsoll {

// What one slot of a decoder takes for a picture.
struct SlotNeed {
  // The driver keeps a surface as wide as the widest picture so far and as tall as the tallest, and
  // a buffer for the longest file. Both are foreign bytes on the device.
  int surface_width = 0;
  int surface_height = 0;
  int surface_pixel_bits = 0;
  int64_t file_bytes = 0;
  int64_t scratch_bytes = 0;  // on the device, from the caller
  int64_t staging_bytes = 0;  // pinned, from the caller

  bool operator==(const SlotNeed&) const = default;

  int64_t foreign_bytes() const;
  int64_t device_bytes() const { return foreign_bytes() + scratch_bytes; }
  SlotNeed covering(const SlotNeed& other) const;
};

// Nothing for a file that is left to the CPU. `file` has no padding.
std::optional<SlotNeed> slot_need(std::string_view file, int64_t constant_count);

struct DevicePicture {
  std::string_view file;  // one that has a SlotNeed
  std::span<const double> constants;
  std::span<const PicturePass> passes;
  std::span<std::byte* const> results;  // one for each pass, in pages of Device::host_mapper()
  bool is_done = false;                 // if not, the file is in doubt and the CPU has to judge it
};

struct SlotMemory {
  int count = 0;  // the same in every call
  SlotNeed each;  // it covers every picture
  std::byte* scratch = nullptr;
  std::byte* staging = nullptr;
};

// One thread uses it at a time.
class PictureDecoder {
 public:
  // Allowances for foreign bytes beside those of the slots. The context keeps the first.
  static constexpr int64_t kDeviceBytes = int64_t{24} << 20;
  static constexpr int64_t kHostBytes = int64_t{32} << 20;

  virtual ~PictureDecoder() = default;

  // The pictures that the hardware decodes side by side.
  virtual int width() const = 0;
  // Returns when the results are written. It takes at most as many pictures as there are slots.
  virtual void run(std::span<DevicePicture> pictures, const SlotMemory& slots) = 0;
};

}  // namespace plimsoll
