#pragma once

// How the contexts of a step's decoded rows are shared out among thread blocks.

#include <cstdint>
#include <span>
#include <vector>

#include "device/gpu_layout.h"

namespace plimsoll::gpu {

// A run of the tokens before one row.
struct alignas(16) DecodeChunk {
  int32_t row = 0;
  int32_t first_page = 0;   // into DeviceBatch::pages
  int32_t first_token = 0;  // these two count from that page's start
  int32_t end_token = 0;
  int32_t place = -1;  // of the row's own token in the cache, for the one chunk that has it too
  int32_t chunk = 0;
  int32_t chunk_count = 0;    // of the row; 0 for padding
  int32_t first_partial = 0;  // where the row's chunks leave their results, if there are several
};

// From one chunk for each whole context. The chunks come in the order in which to start them.
std::vector<DecodeChunk> split_contexts(std::span<const DecodeChunk> contexts,
                                        const DecodeLimits& limits);

}  // namespace plimsoll::gpu
