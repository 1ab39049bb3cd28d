#pragma once

#include "device/cpu/coded_arithmetic.h"
#include "device/cpu/tile.h"

namespace plimsoll::cpu {

// The sums of a strip of coded weights. A few rows unpack codes in registers, and many share a
// slice that is unpacked beforehand. Either way, an output is one chain over the groups: sum +=
// (code . values - zero * sum of values) * scales.
template <typename V, typename Arithmetic>
class CodedProduct {
 public:
  // As with bf16, a slice of weights stays in the first-level cache while the rows pass by, and
  // each tile of rows fetches its share of the next.
  static void multiply_strip(const LinearTask& task, int output, int next_output, float* sums) {
    const LinearOp& op = task.op;
    const CodedPanels panels(op.weight);
    const int columns = op.weight.columns;
    const int tile_count = ceil_div(task.row_count, kTileRows);
    const int step_bytes =
        ceil_div(panels.group_bytes * kOctetColumns, panels.group_size * tile_count);
    for (int row = 0; row < task.row_count; ++row) {
      std::memset(sums + row * kSumsPerRow, 0, kStripOutputs * sizeof(float));
    }
    Lanes unpacked[kSliceColumns / kOctetColumns * kOctetVectors];
    Block block{.panels = panels,
                .first_output = output % kCodedPanelOutputs,
                .step_bytes = step_bytes,
                .unpacked = tile_count >= kFewestSharingTiles ? unpacked : nullptr};
    const int slice_bytes = kSliceColumns / panels.group_size * panels.group_bytes;
    const std::byte* const start = op.weight.data + panels.group_offset(output, 0);
    const std::byte* const next_start = op.weight.data + panels.group_offset(next_output, 0);
    for (int64_t slice = 0; slice * kSliceColumns < columns; ++slice) {
      const int columns_left = columns - static_cast<int>(slice) * kSliceColumns;
      block.operands =
          reinterpret_cast<const Operands*>(task.operands) + slice * op.rows + task.first_row;
      block.weights = start + slice * slice_bytes;
      block.octet_count = ceil_div(std::min(columns_left, kSliceColumns), kOctetColumns);
      block.ahead = columns_left > kSliceColumns ? block.weights + slice_bytes : next_start;
      block.sums = sums;
      if (block.unpacked) unpack(block, unpacked);
      for (int tile = 0, rows_left = task.row_count; tile < tile_count; ++tile) {
        const int rows = tile_count == 1 ? rows_left : ceil_div(rows_left, tile_count - tile);
        multiply_block<kTileRows>(block, rows);
        block.operands += rows;
        block.sums += rows * kSumsPerRow;
        block.ahead += step_bytes * block.octet_count;
        rows_left -= rows;
      }
    }
  }

 private:
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  using Lanes = typename Arithmetic::Lanes;
  using Value = typename Arithmetic::Value;
  using Operands = CodedOperands<Value>;

  static constexpr int kStripOutputs = kStripVectors * V::kLanes;
  static constexpr int kOctetBytes = kCodedPanelOutputs * Arithmetic::kCodeBits;
  static constexpr int kOctetVectors = Arithmetic::kSteps * kStripVectors;
  // Fewer lose more by waiting for the unpacking than they save.
  static constexpr int kFewestSharingTiles = 6;
  static constexpr ScaleKind kScaleKind = Arithmetic::kScaleKind;
  static constexpr bool kHasZeros = kScaleKind != ScaleKind::kFloat;
  static constexpr bool kHasOffsets = kScaleKind == ScaleKind::kHalfWithOffset;
  // From one output's scale to the next.
  static constexpr int kScaleBytes = kHasZeros && kScaleKind != ScaleKind::kWithZero ? 2 : 4;
  static constexpr int kScalesBytes = kCodedPanelOutputs * kScaleBytes * (kHasOffsets ? 2 : 1);
  static constexpr int kUpperBytes = Arithmetic::kCodeBits % 4;  // of an output in an octet

  struct GroupScales {
    Floats scales;
    Floats zeros;  // or offsets; as they are stored, which the operands' sums allow for
  };

  // One slice of one strip, for a few rows.
  struct Block {
    const CodedPanels& panels;
    int first_output;       // within its panel
    int step_bytes;         // by which `ahead` moves on for each octet
    const Lanes* unpacked;  // [step][vector], if there is such a slice
    const Operands* operands;
    const std::byte* weights;
    int octet_count;
    const std::byte* ahead;
    float* sums;
  };

  static void unpack(const Block& block, Lanes* to) {
    const int64_t panel_bytes = block.panels.panel_bytes;
    const int group_octets = block.panels.group_size / kOctetColumns;
    const std::byte* units = block.weights + block.first_output * Arithmetic::kUnitBytes;
    const int64_t to_uppers = bytes_to_uppers(block.first_output);
    for (int left = block.octet_count; left > 0; left -= group_octets) {
      units += kScalesBytes;
      for (int octet = std::min(left, group_octets); octet > 0; --octet, units += kOctetBytes) {
        PLIMSOLL_UNROLL
        for (int step = 0; step < Arithmetic::kSteps; ++step) {
          PLIMSOLL_UNROLL
          for (int vector = 0; vector < kStripVectors; ++vector) {
            *to++ = weights_at(units, to_uppers, vector, panel_bytes, step);
          }
        }
      }
    }
  }

  template <int kRows>
  [[gnu::noinline]] static void multiply_block(const Block& block, int rows) {
    if constexpr (kRows > 1) {
      if (rows < kRows) return multiply_block<kRows - 1>(block, rows);
    }
    constexpr int kVectors = tile_vectors<V>(kRows);
    for (int output = 0; output < kStripOutputs; output += kVectors * V::kLanes) {
      // Tiles are about equal, so those that share a slice have over half of the most rows.
      constexpr bool kMayShare = 2 * kRows > kTileRows;
      if (kMayShare && block.unpacked) {
        multiply_groups<kMayShare, kRows, kVectors>(block, output);
      } else {
        multiply_groups<false, kRows, kVectors>(block, output);
      }
    }
  }

  // From a tile's first unit or scale to that of another vector, which may be in the next panel.
  PLIMSOLL_INLINE static int64_t vector_offset(int vector, int element_bytes, int64_t panel_bytes) {
    const int output = vector * V::kLanes;
    return output / kCodedPanelOutputs * panel_bytes + output % kCodedPanelOutputs * element_bytes;
  }

  // From an output's unit to its upper bits in the same line.
  PLIMSOLL_INLINE static int64_t bytes_to_uppers(int64_t output_in_panel) {
    return (kCodedPanelOutputs - output_in_panel) * Arithmetic::kUnitBytes +
           output_in_panel * kUpperBytes;
  }

  PLIMSOLL_INLINE static Lanes weights_at(const std::byte* units, int64_t to_uppers, int vector,
                                          int64_t panel_bytes, int step) {
    return Arithmetic::weights(units + vector_offset(vector, Arithmetic::kUnitBytes, panel_bytes),
                               units + to_uppers + vector_offset(vector, kUpperBytes, panel_bytes),
                               step);
  }

  // Each group is scaled as soon as it is summed, so that fetching never pauses for long.
  template <bool kIsUnpacked, int kRows, int kVectors>
  [[gnu::noinline]] static void multiply_groups(const Block& block, int output_in_strip) {
    const int output = block.first_output + output_in_strip;
    const int64_t panel_bytes = block.panels.panel_bytes;
    const int64_t panel_offset = output / kCodedPanelOutputs * panel_bytes;
    const int64_t step_bytes = block.step_bytes;
    const int64_t group_bytes = block.panels.group_bytes;
    const int group_size = block.panels.group_size;
    const std::byte* units =
        block.weights + panel_offset + output % kCodedPanelOutputs * Arithmetic::kUnitBytes;
    const std::byte* scales =
        block.weights + panel_offset + output % kCodedPanelOutputs * kScaleBytes;
    const int64_t to_uppers = bytes_to_uppers(output % kCodedPanelOutputs);
    const std::byte* ahead = block.ahead + panel_offset;
    const Lanes* unpacked = kIsUnpacked ? block.unpacked + output_in_strip / V::kLanes : nullptr;
    const Operands* const operands = block.operands;
    float* const sums = block.sums + output_in_strip;
    const Value* values = operands->values;
    const Value* const end = values + block.octet_count * kOctetColumns;
    for (int64_t group = 0; values != end; ++group, scales += group_bytes) {
      Lanes products[kRows][kVectors];
      PLIMSOLL_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) products[i / kVectors][i % kVectors] = Lanes{};
      units += kScalesBytes;
      const Value* const group_end = end - values < group_size ? end : values + group_size;
      do {
        fetch<kVectors, kIsUnpacked ? kFewestSharingTiles : 1>(ahead, panel_bytes);
        add_octet<kIsUnpacked>(products, units, to_uppers, panel_bytes, unpacked, values);
        if (kIsUnpacked) unpacked += kOctetVectors;
        ahead += step_bytes;
        units += kOctetBytes;
        values += kOctetColumns;
      } while (values != group_end);
      add_group(products, scales, panel_bytes, operands, group, sums);
    }
  }

  template <int kRows, int kVectors>
  PLIMSOLL_INLINE static void add_group(const Lanes (&products)[kRows][kVectors],
                                        const std::byte* scales, int64_t panel_bytes,
                                        const Operands* operands, int64_t group, float* sums) {
    PLIMSOLL_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) {
      const GroupScales group_scales =
          load_scales(scales + vector_offset(vector, kScaleBytes, panel_bytes));
      PLIMSOLL_UNROLL
      for (int row = 0; row < kRows; ++row) {
        Floats total = Arithmetic::total(products[row][vector]);
        if constexpr (kHasOffsets) total *= group_scales.scales;
        if constexpr (kHasZeros) {
          total = V::multiply_add(group_scales.zeros, V::splat(operands[row].sums[group]), total);
        }
        float* const sum = sums + row * kSumsPerRow + vector * V::kLanes;
        const float step = operands[row].steps[group];
        V::store(sum,
                 V::multiply_add(total, kHasOffsets ? V::splat(step) : group_scales.scales * step,
                                 V::load(sum)));
      }
    }
  }

  // A tile's share of an octet's codes and scales.
  template <int kVectors, int kTiles>
  PLIMSOLL_INLINE static void fetch(const std::byte* ahead, int64_t panel_bytes) {
    constexpr int kPanels = ceil_div(kVectors * V::kLanes, kCodedPanelOutputs);
    PLIMSOLL_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) {
      PLIMSOLL_UNROLL
      for (int offset = 0; offset <= kOctetBytes / kTiles; offset += kLineBytes) {
        __builtin_prefetch(ahead + panel * panel_bytes + offset, 0, 2);
      }
    }
  }

  template <bool kIsUnpacked, int kRows, int kVectors>
  PLIMSOLL_INLINE static void add_octet(Lanes (&products)[kRows][kVectors], const std::byte* units,
                                        int64_t to_uppers, int64_t panel_bytes,
                                        const Lanes* unpacked, const Value* values) {
    PLIMSOLL_UNROLL
    for (int step = 0; step < Arithmetic::kSteps; ++step) {
      if (kRows > 1) asm volatile("" ::: "memory");  // reading the units again saves registers
      Lanes weights[kVectors];
      PLIMSOLL_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) {
        weights[vector] = kIsUnpacked ? unpacked[step * kStripVectors + vector]
                                      : weights_at(units, to_uppers, vector, panel_bytes, step);
      }
      PLIMSOLL_UNROLL
      for (int row = 0; row < kRows; ++row) {
        uint32_t word = 0;
        std::memcpy(&word,
                    reinterpret_cast<const std::byte*>(values) + row * sizeof(Operands) +
                        step * sizeof(word),
                    sizeof(word));
        const Words operand = Words{} + word;
        PLIMSOLL_UNROLL
        for (int vector = 0; vector < kVectors; ++vector) {
          products[row][vector] =
              Arithmetic::add_products(weights[vector], operand, products[row][vector]);
        }
      }
    }
  }

  PLIMSOLL_INLINE static typename V::Halves load_halves(const std::byte* from) {
    typename V::Halves halves;
    std::memcpy(&halves, from, sizeof(halves));
    return halves;
  }

  PLIMSOLL_INLINE static GroupScales load_scales(const std::byte* from) {
    if constexpr (kHasOffsets) {
      return {V::from_fp16(load_halves(from)), V::from_fp16(load_halves(from + kScalesBytes / 2))};
    } else if constexpr (kScaleKind == ScaleKind::kHalf) {
      return {V::from_fp16(load_halves(from)), V::splat(kInt6Zero)};
    } else if constexpr (kScaleKind == ScaleKind::kCompact) {
      const Words bits = V::widen(load_halves(from));
      const Words zeros = bits & 0x3fU;
      return {V::as_floats(((bits ^ zeros) << 12) + kCompactScaleBias),
              __builtin_convertvector(Signed<Words>(zeros), Floats)};
    } else {
      const Words bits = V::load_words(from);
      const Words zeros = kHasZeros ? bits & 0xffU : Words{};
      return {V::as_floats(bits ^ zeros), __builtin_convertvector(Signed<Words>(zeros), Floats)};
    }
  }
};

}  // namespace plimsoll::cpu
