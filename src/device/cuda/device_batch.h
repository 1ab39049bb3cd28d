#pragma once

// A Batch as the kernels read it. Pointers are device addresses.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "device/cuda/decode_plan.h"
#include "device/cuda/prefill_plan.h"
#include "device/device.h"
#include "device/gpu.h"

namespace plimsoll::gpu {

// One thread block's share each: a tile of one segment's rows.
struct AttentionTiles {
  int count = 0;
  const int32_t* segments = nullptr;
  const int32_t* row_tiles = nullptr;
  const int32_t* zeros = nullptr;
};

struct DeviceCacheGroup {
  // page * kBlockTokens + the token in it; -1 for padding and for segments of one row
  const int32_t* row_places = nullptr;
  const int32_t* page_offsets = nullptr;
  const int32_t* last_page_tokens = nullptr;
  std::span<const DecodeChunk> decode_chunks;
  uint32_t* arrivals = nullptr;  // zeros: [partial chunks, decode_columns()]
  // Segments of several rows have either the first or the others.
  AttentionTiles prefill;
  std::span<const PrefillTile> hopper_tiles;
  std::span<const PrefillTile> split_tiles;
  int32_t lowest_page = 0;  // of the step, if it has those

  // For a group of states, instead of all that but the offsets. Its prefill tiles are chunks.
  const int32_t* row_segments = nullptr;  // -1 for padding
  const int32_t* cached_tokens = nullptr;
  const int32_t* long_segments = nullptr;  // those of several rows
  int long_segment_count = 0;
};

struct DeviceBatch {
  StepExtent extent;
  int segment_count = 0;
  const TokenId* tokens = nullptr;
  const Position* positions = nullptr;
  const Pick* picks = nullptr;  // a padding pick's row is Pick::kNone
  const int32_t* row_offsets = nullptr;
  std::vector<DeviceCacheGroup> groups;
  const int32_t* pages = nullptr;
  LogitEdit* edits = nullptr;
  const uint32_t* masks = nullptr;

  TokenId* slots = nullptr;
  PickResult* results = nullptr;
};

// Writes a batch into `staging` as one block, to be copied to `device_address`, and returns its
// size. With `padded_rows`, every segment has one row, and every pointer and count in `result`
// depends on padded_rows alone, so that a graph recorded for one such batch serves them all.
int64_t pack_batch(const Batch& batch, const StreamSpec& spec, const GpuCard& card,
                   bool has_warpgroups, std::optional<int> padded_rows,
                   std::span<std::byte> staging, std::byte* device_address, DeviceBatch& result);

}  // namespace plimsoll::gpu
