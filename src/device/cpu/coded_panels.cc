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
    scale_ = start + output * kScalePartBytes;
    units_ = start + panels.scales_bytes + output * sizeof(Unit);
    uppers_ = start + panels.scales_bytes + kCodedPanelOutputs * sizeof(Unit) + output * kUpperBits;
  }

  void set_scale(GroupScale scale) const {
    const uint32_t bits = kIsCompact ? compact_group_scale(scale) : scale.bits;
    std::memcpy(scale_, &bits, kScalePartBytes);
    if constexpr (has_offsets(kFormat)) {
      const uint32_t offset = bits >> 16;
      std::memcpy(scale_ + kCodedPanelOutputs * kScalePartBytes, &offset, kScalePartBytes);
    }
  }

  GroupScale scale() const {
    uint32_t bits = read<kScalePartBytes>(scale_);
    if constexpr (has_offsets(kFormat))
      bits |= read<kScalePartBytes>(scale_ + kCodedPanelOutputs * kScalePartBytes) << 16;
    return kIsCompact ? widen_group_scale(static_cast<uint16_t>(bits)) : GroupScale{bits};
  }

  void set_codes(const uint8_t* codes, int count) const {
    int64_t line = 0;
    for (; count >= kUnitColumns; count -= kUnitColumns, codes += kUnitColumns) {
      set_unit(line++, codes);
    }
    if (count == 0) return;
    uint8_t padded[kUnitColumns] = {};
    std::copy_n(codes, count, padded);
    set_unit(line, padded);
  }

  uint8_t code(int column) const {
    const int64_t line_offset = column / kUnitColumns * kLineBytes;
    const int place = column % kUnitColumns;
    const uint32_t lower = read<sizeof(Unit)>(units_ + line_offset) >> shift_of(place);
    const uint32_t upper = read<kUpperBits>(uppers_ + line_offset) >> upper_shift_of(place);
    return (lower & kLowerMask) | ((upper & kUpperMask) << kLowerBits);
  }

 private:
  using Unit = std::conditional_t<unit_bytes(kFormat) == 2, uint16_t, uint32_t>;

  static constexpr bool kIsCompact = kFormat == WeightFormat::kInt4Compact;
  static constexpr int64_t kScalePartBytes = has_offsets(kFormat) ? 2 : group_scale_bytes(kFormat);
  static constexpr int kLowerBits = lower_code_bits(kFormat);
  static constexpr int kUpperBits = upper_code_bits(kFormat);  // and a unit's bytes of them
  static constexpr int kUnitBits = 8 * sizeof(Unit);
  static constexpr int kUnitColumns = kUnitBits / kLowerBits;
  static constexpr int64_t kLineBytes = kCodedPanelOutputs * (sizeof(Unit) + kUpperBits);
  static constexpr uint32_t kLowerMask = (1U << kLowerBits) - 1;
  static constexpr uint32_t kUpperMask = (1U << kUpperBits) - 1;

  // The columns that are multiplied together are spread evenly over a unit.
  static constexpr int shift_of(int column) {
    constexpr int kTogether = kIsCompact ? 4 : 2;
    return column / kTogether * kLowerBits + column % kTogether * (kUnitBits / kTogether);
  }
  static constexpr int upper_shift_of(int column) {
    return shift_of(column) / kLowerBits * kUpperBits;
  }

  template <size_t kBytes>
  static uint32_t read(const std::byte* from) {
    uint32_t bits = 0;
    std::memcpy(&bits, from, kBytes);
    return bits;
  }

  void set_unit(int64_t line, const uint8_t* codes) const {
    uint32_t lower = 0;
    uint32_t upper = 0;
#pragma GCC unroll 8
    for (int i = 0; i < kUnitColumns; ++i) {
      lower |= (codes[i] & kLowerMask) << shift_of(i);
      upper |= ((codes[i] >> kLowerBits) & kUpperMask) << upper_shift_of(i);
    }
    std::memcpy(units_ + line * kLineBytes, &lower, sizeof(Unit));
    std::memcpy(uppers_ + line * kLineBytes, &upper, kUpperBits);
  }

  std::byte* scale_;
  std::byte* units_;
  std::byte* uppers_;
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
