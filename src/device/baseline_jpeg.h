#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace plimsoll {

// A JPEG of the plain kind that decoding hardware takes: one Huffman scan of 8-bit grey or YCbCr.
struct BaselineJpeg {
  static constexpr int kMostPlanes = 3;

  int width = 0;
  int height = 0;
  int plane_count = 0;
  // Luma pixels to one of chroma: 1 x 1, 2 x 1 or 2 x 2.
  int chroma_step_x = 1;
  int chroma_step_y = 1;
  int restart_units = 0;  // between two restart markers; 0 if there are none
  // For each plane, 16 counts of codes by length, then their symbols.
  std::array<std::string_view, kMostPlanes> dc_tables;
  std::array<std::string_view, kMostPlanes> ac_tables;
  std::string_view scan;  // from the header's end to the end marker

  int plane_width(int plane) const;
  int plane_height(int plane) const;
  // A unit is the blocks of all planes that cover one place.
  int unit_count() const;
  int unit_blocks() const { return chroma_step_x * chroma_step_y + plane_count - 1; }
  int interval_count() const;
};

// Nothing for any other file, or for one that does not end with its end marker.
std::optional<BaselineJpeg> read_baseline_jpeg(std::string_view file);

}  // namespace plimsoll
