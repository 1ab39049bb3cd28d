#include "plan/published_matrix.h"

#include <algorithm>
#include <array>
#include <bit>
#include <random>

#include "base/arithmetic.h"
#include "base/fp8.h"
#include "checkpoint/safetensors.h"

namespace plimsoll {
namespace {

using Tensor = PublishedMatrix::Tensor;

// [rows, columns] of values, of which several share an element along one axis.
struct Grid {
  int rows;
  int columns;
  std::vector<uint32_t> values;

  uint32_t at(int row, int column) const { return values[row * columns + column]; }

  Tensor packed(const char* dtype, int row_codes, int column_codes, bool is_transposed,
                bool is_interleaved = false) const {
    constexpr std::array kAwqOrder = {0, 2, 4, 6, 1, 3, 5, 7};
    const int height = ceil_div(rows, row_codes);
    const int width = ceil_div(columns, column_codes);
    Tensor tensor{dtype, {height, width}, std::vector<uint32_t>(int64_t{height} * width)};
    if (is_transposed) tensor.shape = {width, height};
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < columns; ++column) {
        int64_t place = row % row_codes + column % column_codes;
        if (is_interleaved) place = std::ranges::find(kAwqOrder, place) - kAwqOrder.begin();
        const int element = is_transposed ? column / column_codes * height + row / row_codes
                                          : row / row_codes * width + column / column_codes;
        tensor.elements[element] |= at(row, column) << (place * 32 / row_codes / column_codes);
      }
    }
    return tensor;
  }
};

template <typename Draw>
Grid draw_grid(int rows, int columns, Draw draw) {
  Grid grid{rows, columns, std::vector<uint32_t>(int64_t{rows} * columns)};
  std::ranges::generate(grid.values, draw);
  return grid;
}

}  // namespace

PublishedMatrix::PublishedMatrix(const Coding& coding, int rows, int columns) {
  std::mt19937 random(rows + columns);
  const bool is_fp8 = coding.packing == Packing::kFp8;
  const int height = coding.group_rows == Coding::kWhole ? rows : coding.group_rows;
  const int width = coding.group_columns == Coding::kWhole ? columns : coding.group_columns;
  const uint32_t code_count = 1U << coding.bits;
  const Grid codes = draw_grid(rows, columns, [&] {
    const auto code = static_cast<uint32_t>(random() % code_count);
    return is_fp8 && code % 128 == 127 ? code - 1 : code;
  });
  // Of either sign, with all the bits of an fp16 or, for FP8, of a float.
  const Grid scales = draw_grid(ceil_div(rows, height), ceil_div(columns, width), [&] {
    return static_cast<uint32_t>(0x3c000000 | (random() & (is_fp8 ? 0x81ffffff : 0x81ffe000)));
  });
  const Grid zeros = draw_grid(scales.rows, scales.columns, [&] {
    const auto drawn = static_cast<uint32_t>(random() % code_count);
    return coding.stores_zeros ? drawn : is_fp8 ? 0 : code_count / 2;
  });
  std::vector<uint32_t> groups(columns);
  for (int column = 0; column < columns; ++column) groups[column] = column / width;
  if (coding.is_reordered) std::ranges::shuffle(groups, random);

  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; ++column) {
      const auto code = static_cast<uint8_t>(codes.at(row, column));
      const auto group = static_cast<int>(groups[column]);
      const auto zero = static_cast<float>(zeros.at(row / height, group));
      weights.push_back((is_fp8 ? to_float(Fp8{code}) : static_cast<float>(code) - zero) *
                        std::bit_cast<float>(scales.at(row / height, group)));
    }
  }

  const int word_codes = 32 / coding.bits;
  const Tensor group_indices{"I32", {columns}, groups};
  if (coding.packing == Packing::kAwq) {
    tensors = {{"m.qweight", codes.packed("I32", 8, 1, true, true)},
               {"m.qzeros", zeros.packed("I32", 8, 1, true, true)},
               {"m.scales", scales.packed("F32", 1, 1, true)}};
  } else if (coding.packing == Packing::kGptq) {
    tensors = {{"m.qweight", codes.packed("I32", 1, word_codes, true)},
               {"m.qzeros", zeros.packed("I32", word_codes, 1, true)},
               {"m.scales", scales.packed("F32", 1, 1, true)},
               {"m.g_idx", group_indices}};
    for (uint32_t& word : tensors["m.qzeros"].elements) {
      if (coding.lowers_zeros) word -= coding.bits == 4 ? 0x11111111 : 0x01010101;
    }
  } else if (is_fp8) {
    tensors = {{"m.weight", codes.packed("F8_E4M3", 1, 1, false)},
               {"m.weight_scale_inv", scales.packed("F32", 1, 1, false)}};
  } else {
    tensors = {{"m.weight_packed", codes.packed("I32", 1, word_codes, false)},
               {"m.weight_scale", scales.packed("F32", 1, 1, false)}};
    if (coding.is_reordered) tensors["m.weight_g_idx"] = group_indices;
    if (coding.stores_zeros) {
      tensors["m.weight_zero_point"] = zeros.packed("I32", word_codes, 1, false);
    }
  }
}

void PublishedMatrix::save(const TempFolder& folder) const {
  std::string header;
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    const size_t start = data.size();
    for (const uint32_t& element : tensor.elements) {
      data.append(reinterpret_cast<const char*>(&element), tensor.dtype.starts_with("F8") ? 1 : 4);
    }
    header += fmt::format(R"({}"{}": {{"dtype": "{}", "shape": {}, "data_offsets": [{}, {}]}})",
                          header.empty() ? "{" : ",", name, tensor.dtype, shape_text(tensor.shape),
                          start, data.size());
  }
  header += "}";
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
  folder.write("model.safetensors", std::string(length.begin(), length.end()) + header + data);
}

}  // namespace plimsoll
