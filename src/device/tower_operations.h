#pragma once

// The operations of a vision tower, beside LinearOp. They need no batch. A row is a patch.

#include <cstdint>

#include "device/operations.h"

namespace plimsoll {

struct RowSpan {
  int32_t first = 0;
  int32_t end = 0;
};

// A square of pixels. Spans are runs of rows, and no two windows or pictures overlap.
struct Patch {
  int32_t first_pixel_byte = 0;  // of interleaved 8-bit RGB
  int32_t pixel_row_bytes = 0;
  uint16_t row = 0;  // in its picture's grid of patches
  uint16_t column = 0;
  uint16_t grid_rows = 0;
  uint16_t grid_columns = 0;
  RowSpan window;
  RowSpan picture;
};

// A channel's byte becomes byte * scale + shift.
struct PixelScaling {
  float scales[3] = {};
  float shifts[3] = {};
};

// An output row runs over channel, time, y and x, and then has zeros. All times are alike.
struct PatchifyOp {
  const uint8_t* pixels = nullptr;
  const Patch* patches = nullptr;
  int rows = 0;
  int patch_size = 0;
  int time_slots = 1;
  PixelScaling scaling;
  int width = 0;
  Bf16* output = nullptr;
};

enum class Stretching {
  kBilinear,  // with the corners aligned
  kBicubic,   // between the centres of the cells, with the edges repeated
};

// Adds a square table, stretched over each picture's grid.
struct AddPositionsOp {
  const Bf16* table = nullptr;  // [side, side, width]
  int side = 0;
  const Patch* patches = nullptr;
  int rows = 0;
  int width = 0;
  Bf16* hidden = nullptr;
  Stretching stretching = Stretching::kBilinear;
};

// LayerNorm, or without a bias, RMSNorm.
struct NormOp {
  const Bf16* input = nullptr;
  int rows = 0;
  int width = 0;
  const Bf16* weight = nullptr;
  const Bf16* bias = nullptr;
  float epsilon = 0;
  Bf16* output = nullptr;
};

enum class Gelu { kExact, kTanh };

struct GeluOp {
  Bf16* values = nullptr;  // overwritten
  int rows = 0;
  int width = 0;
  Gelu kind = Gelu::kExact;
};

// Turns q and k by the position {0, row, column}, then each row attends to all of its window or its
// picture, with scores scaled by 1 / sqrt(head_size).
struct PatchAttentionOp {
  Bf16* qkv = nullptr;  // [rows, 3, heads, head_size]. Overwritten.
  const Patch* patches = nullptr;
  int rows = 0;
  int heads = 0;
  int head_size = 0;
  bool is_windowed = false;
  Rotary rotary;           // turns the whole head, or with no pairs, none of it
  Bf16* output = nullptr;  // [rows, heads * head_size]
};

// Copies or adds row i to row to_rows[i], or without those, to row i. Strides count values.
struct MoveRowsOp {
  const Bf16* from = nullptr;
  int from_stride = 0;
  Bf16* to = nullptr;
  int to_stride = 0;
  const int32_t* to_rows = nullptr;
  int rows = 0;
  int width = 0;
  bool adds = false;
};

// Where a patch lies between two rows or columns of a table of positions.
struct TableTap {
  int low = 0;
  int high = 0;
  float high_share = 0;

  constexpr TableTap(int place, int grid_side, int table_side) {
    const int steps = grid_side > 1 ? grid_side - 1 : 1;
    const int scaled = place * (table_side - 1);
    low = scaled / steps;
    high = low + 1 < table_side ? low + 1 : low;
    high_share = static_cast<float>(scaled % steps) / static_cast<float>(steps);
  }
};

}  // namespace plimsoll
