#include "device/cpu/panels.h"

#include <algorithm>
#include <cstring>

namespace plimsoll::cpu {
namespace {

constexpr size_t kPairBytes = 2 * sizeof(Bf16);

Bf16* row_start(const Matrix& matrix, int row) {
  const bool is_plain = matrix.format == WeightFormat::kPlainBf16;
  return reinterpret_cast<Bf16*>(matrix.data) +
         (is_plain ? int64_t{row} * matrix.columns : panel_index(row, 0, matrix.columns));
}

// The rows all lie in one panel.
void pack_rows(const Bf16* rows, int64_t row_count, int64_t columns, Bf16* panel) {
  constexpr int64_t kRunPairs = 64;  // whose lines stay cached while each row adds its part
  const int64_t pairs = columns / 2;
  for (int64_t run = 0; run < pairs; run += kRunPairs) {
    const int64_t end = std::min(run + kRunPairs, pairs);
    for (int64_t row = 0; row < row_count; ++row) {
      for (int64_t pair = run; pair < end; ++pair) {
        std::memcpy(panel + pair * kLineElements + 2 * row, rows + row * columns + 2 * pair,
                    kPairBytes);
      }
    }
  }
  if (columns % 2 == 0) return;
  Bf16* const line = panel + pairs * kLineElements;
  for (int64_t row = 0; row < row_count; ++row) {
    line[2 * row] = rows[(row + 1) * columns - 1];
    line[2 * row + 1] = Bf16{0};
  }
}

}  // namespace

int64_t stored_bytes(const Matrix& matrix) {
  const int64_t rows = matrix.rows;
  const int64_t columns = matrix.columns;
  const bool is_plain = matrix.format == WeightFormat::kPlainBf16;
  return (is_plain ? rows * columns : round_up(rows, kWidestStrip) * round_up(columns, 2)) *
         int64_t{sizeof(Bf16)};
}

void store_rows(const Matrix& matrix, int first_row, int row_count, const Bf16* rows) {
  const int64_t columns = matrix.columns;
  if (matrix.format == WeightFormat::kPlainBf16) {
    std::copy_n(rows, row_count * columns, row_start(matrix, first_row));
    return;
  }
  for (int done = 0; done < row_count;) {
    const int row = first_row + done;
    const int count = std::min(row_count - done, kPanelOutputs - row % kPanelOutputs);
    pack_rows(rows + done * columns, count, columns, row_start(matrix, row));
    done += count;
  }
}

void load_row(const Matrix& matrix, int row, Bf16* output) {
  const Bf16* pair = row_start(matrix, row);
  if (matrix.format == WeightFormat::kPlainBf16) {
    std::copy_n(pair, matrix.columns, output);
    return;
  }
  for (int column = 0; column + 1 < matrix.columns; column += 2, pair += kLineElements) {
    std::memcpy(output + column, pair, kPairBytes);
  }
  if (matrix.columns % 2 != 0) output[matrix.columns - 1] = *pair;
}

}  // namespace plimsoll::cpu
