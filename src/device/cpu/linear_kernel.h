#pragma once

#include "device/cpu/strips.h"

namespace plimsoll::cpu {

template <typename V>
class LinearKernel {
 public:
  static constexpr int kStripOutputs = kStripVectors * V::kLanes;

  static void prepare_row(const LinearOp& op, int row, std::byte* operands) {
    const int columns = op.weight.columns;
    const Bf16* const input = op.input + int64_t{row} * columns;
    const Bf16* const norm_weight = op.norm.weight;
    const float scale = norm_weight ? V::inverse_rms(input, columns, op.norm.epsilon) : 1;
    const int width = slice_width(columns);
    for (int slice = 0; slice * width < columns; ++slice) {
      Operand* to = reinterpret_cast<Operand*>(operands) + operand_index(op, row, slice);
      const int end = std::min((slice + 1) * width, columns);
      for (int column = slice * width; column < end; column += V::kLanes, to += V::kLanes) {
        Floats values = V::load(input + column, end - column);
        if (norm_weight) {
          values = values * scale * (op.norm.offset + V::load(norm_weight + column, end - column));
        }
        V::store(to, values);  // with the zero that completes an odd width's last pair
      }
    }
  }

  static void multiply(const LinearTask& task) { Strips<V, LinearKernel>::multiply(task); }

 private:
  friend Strips<V, LinearKernel>;

  using Floats = typename V::Floats;
  using Operand = typename V::Operand;

  // A lone tile reads in order, and does best where the processor's own prefetcher runs ahead.
  static constexpr int kLoneTileAheadBytes = 1024;

  // One slice of one strip, for a few rows.
  struct Block {
    const Operand* operands;
    const Bf16* weights;
    int64_t panel_elements;
    int line_count;
    bool is_first_slice;
    Lookahead ahead;
    float* sums;
  };

  // About equal, since a short slice could not fetch all of the next.
  static int slice_width(int columns) {
    return round_up(ceil_div(columns, ceil_div(columns, kSliceColumns)), kMostLanes);
  }

  static int64_t operand_index(const LinearOp& op, int row, int slice) {
    return (int64_t{slice} * op.rows + row) * kSliceColumns;
  }

  // A slice of weights stays in the first-level cache while the rows pass by, and each tile of rows
  // fetches its share of the next slice. So memory is read at an even pace for any number of rows.
  static void multiply_strip(const LinearTask& task, int output, int next_output, float* sums) {
    const LinearOp& op = task.op;
    const int columns = op.weight.columns;
    const auto* const weights = reinterpret_cast<const Bf16*>(op.weight.data);
    const int tile_count = ceil_div(task.row_count, kTileRows);
    const int step_bytes = ceil_div(kLineBytes, tile_count);
    const int width = slice_width(columns);
    for (int slice = 0, column = 0; column < columns; ++slice, column += width) {
      const int64_t start = panel_index(output, column, columns);
      const int line_count = ceil_div(std::min(columns - column, width), 2);
      const int64_t next_start = column + width < columns
                                     ? panel_index(output, column + width, columns)
                                     : panel_index(next_output, 0, columns);
      Block block{.operands = reinterpret_cast<const Operand*>(task.operands) +
                              operand_index(op, task.first_row, slice),
                  .weights = weights + start,
                  .panel_elements = panel_index(kPanelOutputs, 0, columns),
                  .line_count = line_count,
                  .is_first_slice = slice == 0,
                  .ahead = {(next_start - start) * int64_t{sizeof(Bf16)}, step_bytes},
                  .sums = sums};
      if (tile_count == 1) block.ahead.offset_bytes = kLoneTileAheadBytes;
      for (int tile = 0, rows_left = task.row_count; tile < tile_count; ++tile) {
        const int rows = ceil_div(rows_left, tile_count - tile);
        multiply_block<kTileRows>(block, rows);
        block.operands += rows * kSliceColumns;
        block.sums += rows * kSumsPerRow;
        block.ahead.offset_bytes += int64_t{step_bytes} * line_count;
        rows_left -= rows;
      }
    }
  }

  template <int kRows>
  [[gnu::noinline]] static void multiply_block(const Block& block, int rows) {
    if constexpr (kRows > 1) {
      if (rows < kRows) return multiply_block<kRows - 1>(block, rows);
    }
    using BlockTile = Tile<V, kRows, tile_vectors<V>(kRows)>;
    for (int output = 0; output < kStripOutputs; output += BlockTile::kOutputs) {
      const Bf16* panels[BlockTile::kPanels];
      PLIMSOLL_UNROLL
      for (int panel = 0; panel < BlockTile::kPanels; ++panel) {
        panels[panel] = block.weights + (output / kPanelOutputs + panel) * block.panel_elements +
                        output % kPanelOutputs * 2;
      }
      BlockTile tile;
      if (block.is_first_slice) {
        tile.clear();
      } else {
        tile.load(block.sums + output, kSumsPerRow);
      }
      tile.accumulate(block.operands, panels, block.line_count, block.ahead);
      tile.store(block.sums + output, kSumsPerRow);
    }
  }
};

}  // namespace plimsoll::cpu
