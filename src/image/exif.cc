#include "image/exif.h"

namespace plimsoll::image {
namespace {

constexpr uint32_t kOrientationTag = 0x112;
constexpr uint32_t kLongType = 4;
constexpr int kEntryBytes = 12;

// By the tag's value, from 1.
constexpr std::array<Orientation, 8> kOrientations = {{
    {},
    {.mirrors_x = true},
    {.mirrors_x = true, .mirrors_y = true},
    {.mirrors_y = true},
    {.transposes = true},
    {.mirrors_y = true, .transposes = true},
    {.mirrors_x = true, .mirrors_y = true, .transposes = true},
    {.mirrors_x = true, .transposes = true},
}};

}  // namespace

Orientation exif_orientation(std::string_view exif) {
  while (exif.starts_with(kExifPrefix)) exif.remove_prefix(kExifPrefix.size());
  const bool is_big_endian = exif.starts_with("MM");
  if (!is_big_endian && !exif.starts_with("II")) return {};
  // Zero past the end.
  const auto number = [&](uint64_t offset, int bytes) {
    uint32_t value = 0;
    for (int index = 0; index < bytes && offset + bytes <= exif.size(); ++index) {
      const char byte = exif[offset + (is_big_endian ? index : bytes - 1 - index)];
      value = value << 8 | static_cast<uint8_t>(byte);
    }
    return value;
  };

  const uint64_t directory = number(4, 4);
  const uint64_t entry_count = number(directory, 2);
  for (uint64_t index = 0; index < entry_count; ++index) {
    const uint64_t entry = directory + 2 + index * kEntryBytes;
    if (number(entry, 2) != kOrientationTag) continue;
    const uint32_t value = number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
    return value >= 1 && value <= kOrientations.size() ? kOrientations[value - 1] : Orientation{};
  }
  return {};
}

}  // namespace plimsoll::image
