#pragma once

#include "device/cpu/coded_arithmetic.h"

namespace plimsoll::cpu {

template <typename V>
struct QuantiseKernel {
  static void quantise_row(const Matrix& matrix, int row, const Bf16* weights) {
    const WeightFormat format = matrix.format;
    const int size = group_columns(format);
    for (int first = 0; first < matrix.columns; first += size) {
      const int count = std::min(matrix.columns - first, size);
      float values[4][kCompactGroupColumns] = {};
      float lowest = 0;
      float highest = 0;
      for (int i = 0; i < count; ++i) {
        const float value = values[i / 32][i % 32] = to_float(weights[first + i]);
        lowest = std::min(lowest, value);
        highest = std::max(highest, value);
      }
      const GroupScale scale = format == WeightFormat::kInt4Compact
                                   ? fit_compact(values[0])
                                   : fit_range(format, lowest, highest);
      uint8_t codes[128];
      for (int i = 0; i < count; ++i) {
        codes[i] = encode_weight(format, values[i / 32][i % 32], scale);
      }
      store_coded_run(matrix, row, first, count, &scale, codes);
    }
  }
};

}  // namespace plimsoll::cpu
