// Shapes that cross the tiles, clusters, splits and rounds of a GPU's kernels for many rows.

#include <algorithm>
#include <cmath>

#include "device/product.h"
#include "device/quantise_math.h"

namespace plimsoll {
namespace {

constexpr int kMostRows = 2500;
constexpr int kPeriod = 11;
constexpr int kDistinctOutputs = 37;
constexpr Variant kOneOfEach[] = {{Epilogue::kStore, Norm::kPlain, false},
                                  {Epilogue::kAdd, Norm::kNone, true},
                                  {Epilogue::kSwiGlu, Norm::kOffset, true},
                                  {Epilogue::kStoreFloat, Norm::kNone, true}};

constexpr Matrix kBf16{};
constexpr Matrix kRounding{.format = WeightFormat::kFp8Group128, .rounds_inputs = true};
constexpr Matrix kFourBits{.format = WeightFormat::kInt4Compact};
constexpr Matrix kFourOffset{.format = WeightFormat::kInt4Offset};
constexpr Matrix kFiveBits{.format = WeightFormat::kInt5Offset};
constexpr Matrix kSixBits{.format = WeightFormat::kInt6Group16};
constexpr Matrix kEightBits{.format = WeightFormat::kInt8Group32};

Product product_of(Rig& rig, Matrix kind, int outputs, int columns) {
  kind.rows = outputs;
  kind.columns = columns;
  return {rig, random_weights(rig, kind, std::min(outputs, kDistinctOutputs)), kPeriod};
}

TEST_P(DeviceTest, LinearRoundsInputsToFp8) {
  Rig rig(device());
  product_of(rig, kRounding, 144, 328).check(kMixedVariants, {1, 16, 17, 33, 130, 257});
  product_of(rig, kRounding, 16, 8).check(kMixedVariants, {17});
  product_of(rig, kRounding, 136, 72).check(kMixedVariants, {33});
  product_of(rig, kRounding, 48, 16520).check(kOneOfEach, {17});
  product_of(rig, kRounding, 1003, 72).check({{kOneOfEach[3]}}, {33});
}

TEST_P(DeviceTest, LinearRoundsExtremeInputsToFp8) {
  constexpr int kColumns = 256;
  constexpr int kOutputs = 48;
  Rig rig(device());
  Product product = product_of(rig, kRounding, kOutputs, kColumns);
  const auto row = [&](int index) {
    return product.inputs().subspan(index * size_t{kColumns}, kColumns);
  };
  std::ranges::fill(row(0), to_bf16(0));
  row(2)[77] = to_bf16(3000);
  for (Bf16& value : row(3)) value = to_bf16(to_float(value) * 0x1p-40F);
  for (Bf16& value : row(4)) value = to_bf16(to_float(value) * 0x1p40F);
  product.check({{kOneOfEach[3]}}, {20});

  row(2)[5] = to_bf16(NAN);
  const std::vector<double> sums = product.run(kOneOfEach[3], 0, 20);
  for (size_t i = 0; i < sums.size(); ++i)
    EXPECT_EQ(std::isnan(sums[i]), i / kOutputs % kPeriod == 2) << i;
}

TEST_P(DeviceTest, QuantisingForRoundedInputsFitsWholeRows) {
  constexpr int kRows = 21;
  constexpr int kColumns = 1096;
  constexpr WeightFormat kFormat = kRounding.format;
  Rig rig(device());
  std::vector<Bf16> weights = random_bf16(int64_t{kRows} * kColumns, 1, -1, 1);
  std::vector<Expected> expected;
  for (size_t index = 0; index < kRows; ++index) {
    const std::span row = std::span(weights).subspan(index * kColumns, kColumns);
    const float largest = 2 + static_cast<float>(index);
    row[kColumns - 1 - 53 * index] = to_bf16(index % 2 == 0 ? largest : -largest);
    const GroupScale scale = fit_range(kFormat, 0, largest);
    for (const Bf16 value : row) {
      const uint8_t code = encode_weight(kFormat, to_float(value), scale);
      expected.push_back({to_float(to_bf16(decode_weight(kFormat, code, scale))), 0});
    }
  }
  const Matrix matrix =
      rig.allocate({.rows = kRows, .columns = kColumns, .format = kFormat, .rounds_inputs = true});
  rig.write(matrix, weights);
  EXPECT_TRUE(all_near(embedded_rows(rig, matrix), expected));
}

TEST_P(DeviceTest, LinearWithEveryWidthOfTile) {
  if (device().sizing().traits().is_host) GTEST_SKIP() << "these are a GPU's tiles";
  Rig rig(device());
  for (const Matrix& kind :
       {kBf16, kRounding, kFourBits, kFourOffset, kFiveBits, kSixBits, kEightBits}) {
    // Nearly a tile for each of an H100's multiprocessors, so that one tile has all the rows.
    product_of(rig, kind, 16400, 136)
        .check({{kOneOfEach[2]}}, {31, 63, 95, 127, 159, 191, 223, 255});
  }
}

TEST_P(DeviceTest, LinearWithSeveralTilesForEachBlock) {
  if (device().sizing().traits().is_host) GTEST_SKIP() << "these are a GPU's tiles";
  Rig rig(device(), {AttentionShape{2, 1, 64}}, kMostRows);
  for (const Matrix& kind : {kBf16, kRounding})
    product_of(rig, kind, 2096, 648).check(kOneOfEach, {kMostRows});
  for (const Matrix& kind : {kFourBits, kFourOffset, kFiveBits, kSixBits, kEightBits})
    product_of(rig, kind, 17200, 648).check(kOneOfEach, {200});
}

TEST_P(DeviceTest, LinearSplitsColumnsAndGivesTheSameBitsEachTime) {
  if (device().sizing().traits().is_host) GTEST_SKIP() << "only a GPU splits columns";
  Rig rig(device());
  for (const Matrix& kind :
       {kBf16, kRounding, kFourBits, kFourOffset, kFiveBits, kSixBits, kEightBits}) {
    Product product = product_of(rig, kind, 1040, 4136);
    product.check(kOneOfEach, {17, 100, 250, 500});
    for (const Variant& variant : kOneOfEach)
      EXPECT_TRUE(same_bits(product.run(variant, 0, 100), product.run(variant, 0, 100)));
  }
}

}  // namespace
}  // namespace plimsoll
