#pragma once

#include "device/cpu/coded_arithmetic.h"
#include "device/cpu/tile.h"

namespace plimsoll::cpu {

// The sums of a strip of coded weights. Codes are unpacked in registers, once for a tile of rows.
// An output is one chain over the groups: sum += (code . values - zero * sum of values) * scales.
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
    Block block{.panels = panels,
                .is_compact = op.weight.format == WeightFormat::kInt4Compact,
                .first_output = output % kCodedPanelOutputs,
                .step_bytes = step_bytes};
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
  static constexpr bool kHasZeros = !std::is_same_v<Value, float>;

  // One slice of one strip, for a few rows.
  struct Block {
    const CodedPanels& panels;
    bool is_compact;
    int first_output;  // within its panel
    int step_bytes;    // by which `ahead` moves on for each octet
    const Operands* operands;
    const std::byte* weights;
    int octet_count;
    const std::byte* ahead;
    float* sums;
  };

  template <int kRows>
  [[gnu::noinline]] static void multiply_block(const Block& block, int rows) {
    if constexpr (kRows > 1) {
      if (rows < kRows) return multiply_block<kRows - 1>(block, rows);
    }
    constexpr int kVectors = tile_vectors<V>(kRows);
    for (int output = 0; output < kStripOutputs; output += kVectors * V::kLanes) {
      multiply_tile<kRows, kVectors>(block, block.first_output + output, block.sums + output);
    }
  }

  // From a tile's first unit or scale to that of another vector, which may be in the next panel.
  PLIMSOLL_INLINE static int64_t vector_offset(int vector, int element_bytes, int64_t panel_bytes) {
    const int output = vector * V::kLanes;
    return output / kCodedPanelOutputs * panel_bytes + output % kCodedPanelOutputs * element_bytes;
  }

  template <int kRows, int kVectors>
  PLIMSOLL_INLINE static void multiply_tile(const Block& block, int output, float* sums) {
    const int64_t panel_bytes = block.panels.panel_bytes;
    const int64_t panel_offset = output / kCodedPanelOutputs * panel_bytes;
    const int lane = output % kCodedPanelOutputs;
    const int group_octets = block.panels.group_size / kOctetColumns;
    const std::byte* weights = block.weights + panel_offset;
    const std::byte* ahead = block.ahead + panel_offset;
    const Value* values = block.operands->values;
    for (int group = 0, left = block.octet_count; left > 0; ++group, left -= group_octets) {
      Lanes products[kRows][kVectors];
      PLIMSOLL_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) products[i / kVectors][i % kVectors] = Lanes{};
      const std::byte* units = weights + block.panels.scales_bytes + lane * Arithmetic::kUnitBytes;
      const Value* const end = values + std::min(left, group_octets) * kOctetColumns;
      do {
        fetch<kVectors>(ahead, panel_bytes);
        add_octet(products, units, panel_bytes, values);
        ahead += block.step_bytes;
        units += kOctetBytes;
        values += kOctetColumns;
      } while (values != end);
      PLIMSOLL_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) {
        const Words scales = load_scales(block, weights, lane, vector);
        PLIMSOLL_UNROLL
        for (int row = 0; row < kRows; ++row) {
          add_group(products[row][vector], scales, block.operands[row], group,
                    sums + row * kSumsPerRow + vector * V::kLanes);
        }
      }
      weights += block.panels.group_bytes;
    }
  }

  // An octet's codes, and its share of the scales.
  template <int kVectors>
  PLIMSOLL_INLINE static void fetch(const std::byte* ahead, int64_t panel_bytes) {
    constexpr int kPanels = ceil_div(kVectors * V::kLanes, kCodedPanelOutputs);
    PLIMSOLL_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) {
      PLIMSOLL_UNROLL
      for (int offset = 0; offset <= kOctetBytes; offset += kLineBytes) {
        __builtin_prefetch(ahead + panel * panel_bytes + offset, 0, 2);
      }
    }
  }

  template <int kRows, int kVectors>
  PLIMSOLL_INLINE static void add_octet(Lanes (&products)[kRows][kVectors], const std::byte* units,
                                        int64_t panel_bytes, const Value* values) {
    PLIMSOLL_UNROLL
    for (int step = 0; step < Arithmetic::kSteps; ++step) {
      if (kRows > 1) asm volatile("" ::: "memory");  // reading the units again saves registers
      Lanes weights[kVectors];
      PLIMSOLL_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) {
        weights[vector] = Arithmetic::weights(
            units + vector_offset(vector, Arithmetic::kUnitBytes, panel_bytes), step);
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

  // A GroupScale for each lane.
  PLIMSOLL_INLINE static Words load_scales(const Block& block, const std::byte* group, int lane,
                                           int vector) {
    const auto at = [&](int scale_bytes) {
      const int output = vector * V::kLanes;
      return group + output / kCodedPanelOutputs * block.panels.panel_bytes +
             (lane + output % kCodedPanelOutputs) * scale_bytes;
    };
    if (Arithmetic::kCodeBits == 8 || !block.is_compact) return V::load_words(at(4));
    typename V::Halves compact;
    std::memcpy(&compact, at(2), sizeof(compact));
    const Words bits = __builtin_convertvector(compact, Words);
    return (((bits & 0xffc0U) << 12) + kCompactScaleBias) | (bits & 0x3fU);
  }

  PLIMSOLL_INLINE static void add_group(Lanes products, Words scales, const Operands& operands,
                                        int group, float* sums) {
    Floats total = Arithmetic::total(products);
    if constexpr (kHasZeros) {
      const Floats zeros = __builtin_convertvector(Signed<Words>(scales & 0xffU), Floats);
      total = V::multiply_add(zeros, V::splat(operands.sums[group]), total);
      scales &= ~0xffU;
    }
    const Floats factors = V::as_floats(scales) * operands.steps[group];
    V::store(sums, V::multiply_add(total, factors, V::load(sums)));
  }
};

}  // namespace plimsoll::cpu
