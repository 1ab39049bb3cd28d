#pragma once

// A Batch as the kernels read it. Pointers are device addresses.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "device/device.h"
#include "device/gpu.h"

namespace plimsoll::gpu {

// One thread block's share of attention each: a tile of one segment's rows against one chunk of its
// context.
struct AttentionTiles {
  int count = 0;
  const int32_t* segments = nullptr;
  const int32_t* row_tiles = nullptr;
  const int32_t* chunks = nullptr;
  const bool* is_used = nullptr;
};

struct DeviceCacheGroup {
  const int32_t* row_places = nullptr;  // page * kBlockTokens + the token in it; -1 for padding
  const int32_t* page_offsets = nullptr;
  const int32_t* last_page_tokens = nullptr;
  // Segments of one row split their contexts into chunks, whose results are merged afterwards.
  const int32_t* chunk_tokens = nullptr;
  const int32_t* chunk_offsets = nullptr;
  AttentionTiles decode;
  AttentionTiles prefill;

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
                   std::optional<int> padded_rows, std::span<std::byte> staging,
                   std::byte* device_address, DeviceBatch& result);

}  // namespace plimsoll::gpu
