#include "device/cpu/coded_panels.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <type_traits>

namespace plimsoll::cpu {
namespace {

static_assert(std::endian::native == std::endian::little);

// One group of one row.
template <WeightFormat kFormat>
class Group {
 public:
  Group(const Matrix& matrix, const CodedPanels& panels, int row, int column) {
    std::byte* const start = matrix.data + panels.group_offset(row, column);
    const int64_t output = row % kCodedPanelOutputs;
    scale_ = start + output * group_scale_bytes(kFormat);
    units_ = reinterpret_cast<Unit*>(start + panels.scales_bytes) + output;
  }

  void set_scale(GroupScale scale) const {
    const uint32_t bits = kIsCompact ? compact_group_scale(scale) : scale.bits;
    std::memcpy(scale_, &bits, group_scale_bytes(kFormat));
  }

  GroupScale scale() const {
    uint32_t bits = 0;
    std::memcpy(&bits, scale_, group_scale_bytes(kFormat));
    return kIsCompact ? widen_group_scale(static_cast<uint16_t>(bits)) : GroupScale{bits};
  }

  void set_codes(const uint8_t* codes, int count) const {
    Unit* unit = units_;
    for (; count >= kUnitColumns; count -= kUnitColumns, codes += kUnitColumns) {
      *unit = unit_of(codes);
      unit += kCodedPanelOutputs;
    }
    if (count == 0) return;
    uint8_t padded[kUnitColumns] = {};
    std::copy_n(codes, count, padded);
    *unit = unit_of(padded);
  }

  uint8_t code(int column) const {
    const Unit unit = units_[int64_t{column / kUnitColumns} * kCodedPanelOutputs];
    return (unit >> shift_of(column % kUnitColumns)) & kCodeMask;
  }

 private:
  using Unit = std::conditional_t<unit_bytes(kFormat) == 2, uint16_t, uint32_t>;

  static constexpr bool kIsCompact = kFormat == WeightFormat::kInt4Compact;
  static constexpr int kBits = code_bits(kFormat);
  static constexpr int kUnitBits = 8 * sizeof(Unit);
  static constexpr int kUnitColumns = kUnitBits / kBits;
  static constexpr uint32_t kCodeMask = (1U << kBits) - 1;

  // The columns that are multiplied together are spread evenly over a unit.
  static constexpr int shift_of(int column) {
    constexpr int kTogether = kIsCompact ? 4 : 2;
    return column / kTogether * kBits + column % kTogether * (kUnitBits / kTogether);
  }

  static Unit unit_of(const uint8_t* codes) {
    uint32_t unit = 0;
#pragma GCC unroll 8
    for (int i = 0; i < kUnitColumns; ++i) unit |= (codes[i] & kCodeMask) << shift_of(i);
    return static_cast<Unit>(unit);
  }

  std::byte* scale_;
  Unit* units_;
};

// Calls use(group, its first column, its count of columns) for each group of a part of a row.
template <WeightFormat kFormat = WeightFormat::kInt4Compact, typename Use>
void for_each_group(const Matrix& matrix, int row, int first_column, int end_column,
                    const Use& use) {
  if constexpr (kFormat != WeightFormat::kFp8Group128) {
    constexpr auto kNext = static_cast<WeightFormat>(static_cast<int>(kFormat) + 1);
    if (matrix.format != kFormat) {
      return for_each_group<kNext>(matrix, row, first_column, end_column, use);
    }
  }
  const CodedPanels panels(matrix);
  for (int column = first_column; column < end_column; column += group_columns(kFormat)) {
    use(Group<kFormat>(matrix, panels, row, column), column,
        std::min(end_column - column, group_columns(kFormat)));
  }
}

}  // namespace

void store_coded_run(const Matrix& matrix, int row, int first_column, int column_count,
                     const GroupScale* scales, const uint8_t* codes) {
  for_each_group(matrix, row, first_column, first_column + column_count,
                 [&](const auto& group, int column, int count) {
                   group.set_scale(*scales++);
                   group.set_codes(codes + (column - first_column), count);
                 });
}

void store_coded_area(const Matrix& matrix, const CodedArea& area, const std::byte* buffer) {
  const auto* const scales = reinterpret_cast<const GroupScale*>(buffer);
  const auto* const codes =
      reinterpret_cast<const uint8_t*>(buffer + area.codes_offset_bytes(matrix.format));
  for (int64_t row = 0; row < area.row_count; ++row) {
    store_coded_run(matrix, area.first_row + static_cast<int>(row), area.first_column,
                    area.column_count, scales + row * area.row_groups(matrix.format),
                    codes + row * area.column_count);
  }
}

void load_coded_row(const Matrix& matrix, int row, Bf16* output) {
  const int32_t* const order = column_order(matrix);
  for_each_group(matrix, row, 0, matrix.columns, [&](const auto& group, int column, int count) {
    const GroupScale scale = group.scale();
    for (int i = 0; i < count; ++i) {
      output[order ? order[column + i] : column + i] =
          to_bf16(decode_weight(matrix.format, group.code(i), scale));
    }
  });
}

}  // namespace plimsoll::cpu
