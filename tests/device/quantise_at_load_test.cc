#include <algorithm>
#include <cmath>

#include "device/product.h"
#include "device/quantise_math.h"

namespace plimsoll {
namespace {

constexpr WeightFormat kLoadFormats[] = {WeightFormat::kInt4Compact, WeightFormat::kInt8Group128,
                                         WeightFormat::kFp8Group128};

std::vector<double> after_loading(Rig& rig, const Matrix& shape, const std::vector<Bf16>& values) {
  const Matrix matrix = rig.allocate(shape);
  rig.write(matrix, values);
  return embedded_rows(rig, matrix);
}

// Calls use(first, count) for each group.
void for_each_group(const Matrix& shape, const std::function<void(size_t, size_t)>& use) {
  const int size = group_columns(shape.format);
  for (size_t start = 0; start < size_t{1} * shape.rows * shape.columns; start += shape.columns) {
    for (int column = 0; column < shape.columns; column += size) {
      use(start + column, std::min(size, shape.columns - column));
    }
  }
}

testing::AssertionResult is_quantised(WeightFormat format, std::span<const double> loaded,
                                      std::span<const double> values) {
  const double lowest = std::min(std::ranges::min(values), 0.0);
  const double highest = std::max(std::ranges::max(values), 0.0);
  if (lowest == highest) return all_near(loaded, std::vector<Expected>(values.size()));
  if (format == WeightFormat::kInt4Compact) {
    // A search may clip a value, but on the whole must do no worse than plain rounding at its
    // worst.
    const double step = std::max<double>((highest - lowest) / 15, kSmallestCompactScale);
    double squares = 0;
    for (size_t i = 0; i < values.size(); ++i) squares += std::pow(loaded[i] - values[i], 2);
    const double steps = std::sqrt(squares / kCompactGroupColumns) / step;
    return all_near({&steps, 1}, {{Expected{0, 0.5}}});
  }
  std::vector<Expected> expected;
  for (const double value : values) {
    const double error =
        format == WeightFormat::kFp8Group128
            ? std::fabs(value) / 16 + std::max(-lowest, highest) / kLargestFp8 / 1024
            : 0.51 * (highest - lowest) / 255;
    expected.push_back(
        {value, error + kBf16Error * (std::fabs(value) + error) + 0x1p-60});  // the smallest scale
  }
  return all_near(loaded, expected);
}

void expect_quantised(Rig& rig, const Matrix& shape, const std::vector<Bf16>& weights) {
  const std::vector<double> values = to_doubles(weights);
  const std::vector<double> loaded = after_loading(rig, shape, weights);
  for_each_group(shape, [&](size_t first, size_t count) {
    EXPECT_TRUE(is_quantised(shape.format, {&loaded[first], count}, {&values[first], count}))
        << describe(shape) << ", row " << first / shape.columns << ", column "
        << first % shape.columns;
  });
}

// Rows of zeros, constants, one sign, an outlier, and tiny and large values.
std::vector<Bf16> awkward_rows(int columns, float largest) {
  const std::pair<float, float> ranges[] = {{0, 0},
                                            {0.37F, 0.37F},
                                            {-5, -5},
                                            {1, 2},
                                            {-2, -1},
                                            {-1e-5F, 1e-5F},
                                            {-1e-30F, 1e-30F},
                                            {-1e-39F, 1e-39F},
                                            {-largest, largest},
                                            {-0.01F, 0.01F}};
  std::vector<Bf16> values;
  for (const auto& [low, high] : ranges) {
    const std::vector<Bf16> row = random_bf16(columns, values.size(), low, high);
    values.insert(values.end(), row.begin(), row.end());
  }
  values.back() = to_bf16(9);
  return values;
}

TEST_P(DeviceTest, QuantisingAtLoadStaysWithinItsBounds) {
  Rig rig(device());
  for (const WeightFormat format : kLoadFormats) {
    for (const Matrix& shape : {Matrix{nullptr, 3, 8, format}, Matrix{nullptr, 9, 2088, format},
                                Matrix{nullptr, 75, 168, format, false, true}}) {
      expect_quantised(rig, shape,
                       random_bf16(int64_t{shape.rows} * shape.columns, 1, -0.1F, 0.1F));
    }
    const float largest = format == WeightFormat::kInt4Compact ? 7 * kLargestCompactScale : 1e30F;
    expect_quantised(rig, {nullptr, 10, 296, format}, awkward_rows(296, largest));
  }
}

TEST_P(DeviceTest, QuantisingSaturatesWhatFourBitsCannotHold) {
  Rig rig(device());
  const std::vector<Bf16> weights = random_bf16(64, 1, -1e30F, 1e30F);
  for (const double value :
       after_loading(rig, {nullptr, 2, 32, WeightFormat::kInt4Compact}, weights)) {
    EXPECT_LE(std::fabs(value), 16 * kLargestCompactScale);
  }
}

TEST_P(DeviceTest, QuantisingWritesRowsInPieces) {
  constexpr int kRows = 70;
  constexpr int kColumns = 168;
  constexpr int kPieceRows = 7;
  Rig rig(device());
  const std::vector<Bf16> weights = random_bf16(int64_t{kRows} * kColumns, 1, -1, 1);
  for (const WeightFormat format : kLoadFormats) {
    const Matrix matrix = rig.allocate({nullptr, kRows, kColumns, format});
    rig.poison(matrix.data, rig.sizing().matrix_bytes(matrix));
    for (int row = kRows - kPieceRows; row >= 0; row -= kPieceRows) {
      std::copy_n(&weights[int64_t{row} * kColumns], kPieceRows * kColumns,
                  rig.writer().buffer().data());
      rig.writer().write(matrix, row, kPieceRows);
    }
    const std::vector<double> loaded = embedded_rows(rig, matrix);
    EXPECT_TRUE(same_bits(loaded, after_loading(rig, matrix, weights))) << describe(matrix);
    // The lookups were rounded to bf16, which the tolerance for a norm covers.
    Product(rig, {matrix, loaded}, 3)
        .check({{Variant{Epilogue::kStoreFloat, Norm::kPlain}}}, {1, 17});
  }
}

// As a matrix that rounds its inputs holds a row of weights, or takes a row of inputs.
std::vector<double> in_fp8_by_rows(const std::vector<Bf16>& values, int columns) {
  constexpr WeightFormat kFormat = WeightFormat::kFp8Group128;
  std::vector<double> rounded;
  for (size_t start = 0; start < values.size(); start += columns) {
    const auto row = std::span(values).subspan(start, columns);
    float largest = 0;
    for (const Bf16 value : row) largest = std::max(largest, std::fabs(to_float(value)));
    const GroupScale scale = fit_range(kFormat, 0, largest);
    for (const Bf16 value : row) {
      rounded.push_back(
          decode_weight(kFormat, encode_weight(kFormat, to_float(value), scale), scale));
    }
  }
  return rounded;
}

Matrix rounding_inputs(int rows, int columns) {
  return {.rows = rows,
          .columns = columns,
          .format = WeightFormat::kFp8Group128,
          .rounds_inputs = true};
}

TEST_P(CpuTest, QuantisingGivesOneScaleToARowThatMeetsRoundedInputs) {
  constexpr int kColumns = 1101;
  const std::unique_ptr<Device> device = open(1);
  Rig rig(*device);
  const std::vector<Bf16> weights = awkward_rows(kColumns, 100);
  std::vector<Expected> expected;
  for (const double value : in_fp8_by_rows(weights, kColumns)) {
    expected.push_back({to_float(to_bf16(static_cast<float>(value))), 0});
  }
  EXPECT_TRUE(all_near(after_loading(rig, rounding_inputs(10, kColumns), weights), expected));
}

TEST_P(CpuTest, RoundsInputsToFp8WhateverTheRows) {
  constexpr int kColumns = 301;
  const std::unique_ptr<Device> device = open(2);
  Rig rig(*device);
  std::vector<Bf16> identity(size_t{kColumns} * kColumns);
  for (size_t i = 0; i < identity.size(); i += kColumns + 1) identity[i] = to_bf16(1);
  const Matrix matrix = rig.allocate(rounding_inputs(kColumns, kColumns));
  rig.write(matrix, identity);

  const std::vector<Bf16> inputs = awkward_rows(kColumns, 100);
  Product product(rig, {matrix, to_doubles(identity)}, 10);
  std::ranges::copy(inputs, product.inputs().begin());
  const std::vector<double> rounded = in_fp8_by_rows(inputs, kColumns);
  for (const int rows : {1, 10, 40}) {
    std::vector<Expected> expected;
    for (int i = 0; i < rows * kColumns; ++i) {
      const double value = rounded[(i + 9 * kColumns) % rounded.size()];
      expected.push_back({value, 0x1p-21 * std::fabs(value)});
    }
    EXPECT_TRUE(all_near(product.run({Epilogue::kStoreFloat}, 9, rows), expected)) << rows;
  }
  product.inputs()[5] = to_bf16(NAN);
  EXPECT_TRUE(std::isnan(product.run({Epilogue::kStoreFloat}, 0, 1).front()));
}

TEST_P(CpuTest, QuantisingGivesTheBitsOfTheSharedArithmetic) {
  constexpr int kColumns = 1101;
  const std::unique_ptr<Device> device = open(1);
  Rig rig(*device);
  const std::vector<Bf16> weights = awkward_rows(kColumns, 100);
  for (const WeightFormat format : kLoadFormats) {
    const Matrix shape{nullptr, 10, kColumns, format};
    std::vector<Expected> expected;
    for_each_group(shape, [&](size_t first, size_t count) {
      float values[128] = {};
      std::transform(&weights[first], &weights[first] + count, values,
                     [](Bf16 value) { return to_float(value); });
      float compact[kCompactGroupColumns];
      std::copy_n(values, kCompactGroupColumns, compact);
      const auto [lowest, highest] = std::ranges::minmax(values);
      const GroupScale scale =
          format == WeightFormat::kInt4Compact
              ? fit_compact(compact)
              : fit_range(format, std::min(lowest, 0.0F), std::max(highest, 0.0F));
      for (size_t i = 0; i < count; ++i) {
        const uint8_t code = encode_weight(format, values[i], scale);
        expected.push_back({to_float(to_bf16(decode_weight(format, code, scale))), 0});
      }
    });
    EXPECT_TRUE(all_near(after_loading(rig, shape, weights), expected)) << describe(shape);
  }
}

}  // namespace
}  // namespace plimsoll
