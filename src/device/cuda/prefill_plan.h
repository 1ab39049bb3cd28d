#pragma once

// How Hopper's attention kernel shares out a step's segments of several rows.

#include <cstdint>
#include <vector>

#include "device/gpu_layout.h"

namespace plimsoll::gpu {

// Some rows of a segment against a run of its pages.
struct alignas(16) PrefillTile {
  int32_t first_row = 0;
  int32_t row_count = 0;
  int32_t first_page = 0;  // into DeviceBatch::pages
  int32_t page_count = 0;
  int32_t first_row_token = 0;  // counted from that page's start
  int32_t chunk_count = 1;      // the tiles that have these rows
  int32_t partial = 0;          // where it leaves its results, if there are several
};

struct PrefillPlan {
  std::vector<PrefillTile> tiles;        // the longest first
  std::vector<PrefillTile> split_tiles;  // the first chunk of each

  // From one tile for each whole segment.
  PrefillPlan(const std::vector<PrefillTile>& segments, const GpuCard& card,
              const AttentionShape& shape);
};

}  // namespace plimsoll::gpu
