#pragma once

// What the scheduler tells a runner to do. It is plain data, so it could be sent to a rank in
// another process.

#include <cstdint>
#include <optional>
#include <vector>

#include "device/batch.h"
#include "image/pixels.h"

namespace plimsoll {

// slab * blocks_per_slab + the slot in that slab, within one cache group.
using BlockId = int32_t;

struct SlabId {
  int32_t group = 0;
  int32_t slab = 0;
};

// Applied in the order of the members. Nothing in flight names what is unmapped.
struct MemoryChange {
  std::vector<SlabId> unmap;
  std::optional<int32_t> scratch_tiers;  // how many of the shape's tiers are to be mapped
  std::optional<bool> has_image_store;
  std::vector<SlabId> map;

  bool empty() const { return unmap.empty() && !scratch_tiers && !has_image_store && map.empty(); }
};

// What came of a MemoryChange. Scratch and slabs each stop at their first refusal: where a larger
// step is out of reach, a slab may not be.
struct MappingReport {
  int32_t scratch_tiers = 0;
  int32_t mapped_slabs = 0;
  bool was_refused = false;
  bool was_out_of_memory = false;  // the system refused, not the ledger
  bool has_image_store = false;
};

struct BlockCopy {
  int32_t group = 0;
  BlockId from = 0;
  BlockId to = 0;
};

// A piece of an image, and where its tokens go in the image store.
struct TowerPiece {
  const uint8_t* pixels = nullptr;  // on the host, for the step that has the first block
  ImageSize size;
  int32_t store_row = 0;
};

// Some blocks of the vision tower. Steps that follow take the same pieces through the rest.
struct TowerWork {
  std::vector<TowerPiece> pieces;
  int32_t first_block = 0;
  int32_t end_block = 0;
};

// Rows whose hidden state comes from the image store instead of the token table.
struct EmbeddingSplice {
  int32_t first_row = 0;
  int32_t row_count = 0;
  int32_t store_row = 0;
};

// Memory is mapped ahead of need: a step's rows name only pages that an earlier step's report has
// confirmed, so a refused mapping never has to be undone.
struct Step {
  MemoryChange memory;
  std::vector<BlockCopy> copies;
  TowerWork tower;
  std::vector<EmbeddingSplice> splices;
  Batch batch;

  bool has_work() const {
    return !copies.empty() || !tower.pieces.empty() || !batch.tokens.empty();
  }
};

}  // namespace plimsoll
