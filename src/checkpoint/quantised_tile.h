#pragma once

// Reads a rectangle of a quantised matrix, whatever its packing, in scratch that the caller lends.

#include <cstdint>

#include "checkpoint/quantised_tensor.h"
#include "memory/arena.h"

namespace plimsoll {

struct Tile {
  static constexpr int kRowGranule = 8;

  int first_row = 0;  // a multiple of kRowGranule
  int row_count = 0;
  int first_column = 0;  // a multiple of 8
  int column_count = 0;  // too, unless the codes are FP8
};

// Fills [row_count, column_count] with one unsigned or FP8 code a byte. An FP8 NaN is an Error.
void read_codes(const QuantisedTensor& tensor, const Tile& tile, uint8_t* codes, Arena& scratch);

// The scales and zeros of the groups that a tile touches. One that is not finite is an Error.
class TileGroups {
 public:
  // One row's, by the group's number in the whole tensor.
  class Row {
   public:
    float scale(int group) const { return scales_[offset_of(group, groups_.scale_stride_)]; }
    float zero(int group) const {
      if (zero_words_ == nullptr) return groups_.fixed_zero_;
      const uint32_t word = zero_words_[offset_of(group, groups_.zero_stride_)];
      return static_cast<float>(((word + groups_.zeros_addend_) >> shift_) & groups_.code_mask_);
    }

   private:
    friend class TileGroups;
    Row(const TileGroups& groups, int row);
    int64_t offset_of(int group, int64_t stride) const {
      return (group - groups_.first_group_) * stride;
    }

    const TileGroups& groups_;
    const float* scales_;
    const uint32_t* zero_words_ = nullptr;
    int shift_ = 0;
  };

  // They stay in `scratch`.
  TileGroups(const QuantisedTensor& tensor, const Tile& tile, Arena& scratch);

  // Counted from the tile's first.
  Row row(int row) const { return {*this, row}; }

 private:
  void read_scales(Arena& scratch);
  void read_zeros(Arena& scratch);

  const QuantisedTensor& tensor_;
  Tile tile_;
  int first_group_;
  int group_count_;
  uint32_t code_mask_;
  float fixed_zero_ = 0;
  uint32_t zeros_addend_ = 0;
  float* scales_ = nullptr;
  uint32_t* zero_words_ = nullptr;
  int64_t scale_stride_ = 1;  // from one group to the next
  int64_t zero_stride_ = 1;
};

// The most scratch that read_codes() and TileGroups take together, for a tile of kRowGranule rows
// or any multiple: this for each row, and kTileSlackBytes.
int64_t tile_scratch_row_bytes(const QuantisedTensor& tensor, int column_count);
inline constexpr int64_t kTileSlackBytes = 4 * Arena::kAlignmentBytes;

}  // namespace plimsoll
