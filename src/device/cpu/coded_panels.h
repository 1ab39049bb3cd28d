#pragma once

// Coded weights lie in panels of 32 outputs, each read from start to end. For each group of columns
// a panel has the outputs' scales, and then their codes in lines. A line has a unit for each
// output, whose bits are ordered so that a shift and a mask give a vector that can be multiplied.
// A line of 5- or 6-bit codes ends with one or two bytes of upper bits for each output. Offsets
// follow all of the scales.

#include "device/cpu/panels.h"
#include "device/device.h"

namespace plimsoll::cpu {

inline constexpr int kCodedPanelOutputs = 32;
// Kernels take this many columns at a time, and rows are padded to it.
inline constexpr int kOctetColumns = 8;

constexpr int unit_bytes(WeightFormat format) {
  return format == WeightFormat::kFp8Group128 ? 2 : 4;
}

// Offsets are in bytes.
struct CodedPanels {
  int group_size;
  int scales_bytes;  // of one group in one panel
  int octet_bytes;
  int group_bytes;
  int64_t panel_bytes;
  int64_t column_order;
  int64_t total_bytes;

  constexpr explicit CodedPanels(const Matrix& matrix)
      : group_size(group_columns(matrix.format)),
        scales_bytes(kCodedPanelOutputs * group_scale_bytes(matrix.format)),
        octet_bytes(kCodedPanelOutputs * code_bits(matrix.format)),
        group_bytes(scales_bytes + group_size / kOctetColumns * octet_bytes),
        panel_bytes(int64_t{scales_bytes} * ceil_div(matrix.columns, group_size) +
                    int64_t{octet_bytes} * ceil_div(matrix.columns, kOctetColumns)),
        column_order(round_up(matrix.rows, kWidestStrip) / kCodedPanelOutputs * panel_bytes),
        total_bytes(column_order +
                    (matrix.is_reordered ? matrix.columns * int64_t{sizeof(int32_t)} : 0)) {}

  // Of the group that holds this weight.
  constexpr int64_t group_offset(int row, int column) const {
    return row / kCodedPanelOutputs * panel_bytes + int64_t{column / group_size} * group_bytes;
  }
};

// For each stored column, the input that it meets. Null unless the matrix is reordered.
inline int32_t* column_order(const Matrix& matrix) {
  if (!matrix.is_reordered) return nullptr;
  return reinterpret_cast<int32_t*>(matrix.data + CodedPanels(matrix).column_order);
}

// Stores part of a row, from the start of a group on. It touches only the bytes of those groups, so
// threads may store different parts at once.
void store_coded_run(const Matrix& matrix, int row, int first_column, int column_count,
                     const GroupScale* scales, const uint8_t* codes);
void store_coded_area(const Matrix& matrix, const CodedArea& area, const std::byte* buffer);
void load_coded_row(const Matrix& matrix, int row, Bf16* output);

}  // namespace plimsoll::cpu
