#include <algorithm>
#include <cmath>
#include <random>
#include <thread>

#include "device/product.h"

namespace plimsoll {
namespace {

constexpr Variant kLogits[] = {{Epilogue::kStoreFloat, Norm::kNone, false},
                               {Epilogue::kStoreFloat, Norm::kPlain, true}};

std::vector<Expected> rounded_to_bf16(const std::vector<double>& values) {
  std::vector<Expected> rounded(values.size());
  std::ranges::transform(values, rounded.begin(), [](double value) {
    return Expected{to_float(to_bf16(static_cast<float>(value))), 0};
  });
  return rounded;
}

// Checks a matrix of this shape in each coded format.
void check_formats(Rig& rig, Matrix shape, std::span<const Variant> variants,
                   std::initializer_list<int> row_counts) {
  constexpr int kPeriod = 11;
  constexpr int kDistinctOutputs = 37;
  for (const WeightFormat format : kCodedFormats) {
    shape.format = format;
    Product(rig, random_weights(rig, shape, std::min(shape.rows, kDistinctOutputs)), kPeriod)
        .check(variants, row_counts);
  }
}

TEST_P(DeviceTest, CodedLinearWithEveryEpilogueAndRowCount) {
  Rig rig(device());
  check_formats(rig, {nullptr, 144, 328}, kMixedVariants,
                {1, 2, 8, 9, 16, 17, 32, 33, 64, 65, 256, 257});
}

TEST_P(DeviceTest, CodedLinearAtAwkwardWidths) {
  Rig rig(device());
  check_formats(rig, {nullptr, 16, 8}, kMixedVariants, {1, 3, 17, 257});
  check_formats(rig, {nullptr, 136, 72}, kMixedVariants, {1, 5, 33});
  check_formats(rig, {nullptr, 256, 512}, kMixedVariants, {1, 4, 13, 40});
}

// A GPU splits the columns of such a matrix among its blocks.
TEST_P(DeviceTest, CodedLinearWithFewOutputsAndManyColumns) {
  Rig rig(device());
  check_formats(rig, {nullptr, 48, 4136}, kMixedVariants, {1, 9, 17, 70});
}

TEST_P(DeviceTest, CodedLinearGivesLogitsForAnOddVocabulary) {
  Rig rig(device());
  check_formats(rig, {nullptr, 1003, 72}, kLogits, {1, 9, 17, 33, 257});
  check_formats(rig, {nullptr, 1, 520}, kLogits, {1, 17});
  check_formats(rig, {nullptr, 75, 520}, kLogits, {1, 17, 65});
}

TEST_P(DeviceTest, CodedLinearTakesReorderedColumns) {
  Rig rig(device());
  check_formats(rig, {.rows = 48, .columns = 584, .is_reordered = true}, kMixedVariants,
                {1, 16, 17, 257});
}

TEST_P(DeviceTest, CodedLinearReadsWeightsInHostMemory) {
  Rig rig(device());
  check_formats(rig, {.rows = 48, .columns = 328, .is_on_host = true}, kMixedVariants, {1, 16, 17});
  check_formats(rig, {.rows = 48, .columns = 328, .is_reordered = true, .is_on_host = true},
                kLogits, {1, 17});
}

TEST_P(DeviceTest, CodedLinearFillsAGpuWithoutSplittingColumns) {
  if (device().sizing().traits().is_host) GTEST_SKIP() << "only a GPU splits columns";
  Rig rig(device());
  check_formats(rig, {nullptr, 9008, 648}, {{kMixedVariants[0], kMixedVariants[4]}}, {16, 130});
}

TEST_P(DeviceTest, LinearMultipliesALargeMatrixInSlices) {
  if (device().sizing().traits().is_host) GTEST_SKIP() << "only a GPU works in slices";
  constexpr Variant kVariants[] = {{Epilogue::kAdd, Norm::kNone, true},
                                   {Epilogue::kSwiGlu, Norm::kOffset, true},
                                   {Epilogue::kStoreFloat, Norm::kNone, true}};
  constexpr Matrix kCoded{nullptr, 8208, 4104, WeightFormat::kInt4Compact};
  static_assert(int64_t{sizeof(Bf16)} * kCoded.rows * kCoded.columns > 64 * kMiB);
  Rig rig(device());
  Product(rig, random_weights(rig, kCoded, 37), 5).check(kVariants, {257});
  const Matrix on_host{.rows = kCoded.rows, .columns = kCoded.columns, .is_on_host = true};
  Product(rig, random_weights(rig, on_host, 37), 5).check(kVariants, {17});
}

TEST_P(CpuTest, CodedLinearTakesAnyWidth) {
  const std::unique_ptr<Device> device = open(2);
  Rig rig(*device);
  check_formats(rig, {nullptr, 2, 1}, kMixedVariants, {1, 7});
  check_formats(rig, {nullptr, 70, 35}, kMixedVariants, {1, 7});
  check_formats(rig, {.rows = 262, .columns = 257, .is_reordered = true}, kMixedVariants, {1, 7});
}

TEST_P(DeviceTest, CodedLinearTakesExtremeInputs) {
  constexpr int kColumns = 256;
  Rig rig(device());
  for (const WeightFormat format : kCodedFormats) {
    Product product(rig, random_weights(rig, {nullptr, 48, kColumns, format}), 5);
    const auto row = [&](int index) {
      return product.inputs().subspan(index * size_t{kColumns}, kColumns);
    };
    std::ranges::fill(row(0), to_bf16(0));
    std::ranges::fill(row(1).first(128), to_bf16(-3));  // the largest sums of integers
    row(2)[77] = to_bf16(3000);
    for (Bf16& value : row(3)) value = to_bf16(to_float(value) * 0x1p-40F);
    for (Bf16& value : row(4)) value = to_bf16(to_float(value) * 0x1p40F);
    product.check(kLogits, {5, 20});

    row(2)[5] = to_bf16(NAN);
    const std::vector<double> sums = product.run(kLogits[0], 1, 3);
    for (size_t i = 0; i < sums.size(); ++i) EXPECT_EQ(std::isnan(sums[i]), i / 48 == 1) << i;
  }
}

TEST_P(DeviceTest, EmbedDecodesEveryRow) {
  Rig rig(device());
  for (const WeightFormat format : kCodedFormats) {
    for (const Matrix& shape : {Matrix{nullptr, 3, 8, format}, Matrix{nullptr, 9, 2088, format},
                                Matrix{nullptr, 75, 168, format, false, true}}) {
      const Weights weights = random_weights(rig, shape);
      EXPECT_TRUE(all_near(embedded_rows(rig, weights.matrix), rounded_to_bf16(weights.values)))
          << describe(shape);
    }
  }
}

TEST_P(DeviceTest, EmbedReadsATableInHostMemory) {
  Rig rig(device());
  const Weights weights = random_weights(rig, {.rows = 75, .columns = 168, .is_on_host = true});
  EXPECT_TRUE(all_near(embedded_rows(rig, weights.matrix), rounded_to_bf16(weights.values)));
}

TEST_P(DeviceTest, WritersFillCodedAreasInAnyOrder) {
  constexpr int kRows = 77;
  constexpr int kPieceRows = 7;
  constexpr size_t kWriters = 3;
  std::vector<CodedArea> areas;
  for (int row = 0; row < kRows; row += kPieceRows) {
    for (const auto& [first, count] : {std::pair{0, 128}, {128, 256}, {384, 168}}) {
      areas.push_back({row, kPieceRows, first, count});
    }
  }
  std::ranges::shuffle(areas, std::mt19937(1));
  Rig rig(device());
  std::vector<std::unique_ptr<WeightWriter>> writers(kWriters);
  for (auto& writer : writers) writer = device().open_writer();
  for (const WeightFormat format : kCodedFormats) {
    const Matrix matrix = rig.allocate({nullptr, kRows, 552, format});
    rig.poison(matrix.data, rig.sizing().matrix_bytes(matrix));
    const RandomCodes codes(matrix, kRows);
    std::vector<std::jthread> threads;
    for (size_t index = 0; index < kWriters; ++index) {
      threads.emplace_back([&, index] {
        for (size_t i = index; i < areas.size(); i += kWriters)
          codes.write(*writers[index], areas[i]);
      });
    }
    threads.clear();
    const Weights weights{matrix, codes.decoded()};
    EXPECT_TRUE(all_near(embedded_rows(rig, matrix), rounded_to_bf16(weights.values)))
        << describe(matrix);
    Product(rig, weights, 2).check(kLogits, {1, 17});
  }
}

TEST_P(DeviceTest, CodedWeightsTakeTheirNominalSize) {
  constexpr double kBitsPerWeight[] = {4.5, 5, 4.25, 5, 6, 7, 9, 8.25, 8.25};
  for (size_t i = 0; i < std::size(kCodedFormats); ++i) {
    const int64_t bytes = device().sizing().matrix_bytes({nullptr, 1024, 896, kCodedFormats[i]});
    EXPECT_EQ(static_cast<double>(8 * bytes) / (1024 * 896), kBitsPerWeight[i]);
  }
}

}  // namespace
}  // namespace plimsoll
