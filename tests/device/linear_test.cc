#include <thread>

#include "device/product.h"

namespace plimsoll {
namespace {

TEST_P(DeviceTest, LinearWithEveryEpilogueAndRowCount) {
  Rig rig(device());
  Product(rig, 144, 328, 130).check(variants_of(kEpilogues), {1, 2, 7, 8, 9, 16, 17, 33, 130});
}

TEST_P(DeviceTest, LinearAtAwkwardWidths) {
  Rig rig(device());
  Product(rig, 16, 8, 17).check(variants_of(kEpilogues), {1, 3, 17});
  Product(rig, 256, 512, 9).check(variants_of(kEpilogues), {1, 4, 9});
  Product(rig, 48, 4104, 5).check(variants_of(kEpilogues), {1, 5, 33});
  Product(rig, 136, 72, 17).check(variants_of(kEpilogues), {1, 6, 17});
}

TEST_P(DeviceTest, LinearGivesLogitsForAnOddVocabulary) {
  Rig rig(device());
  Product(rig, 1003, 72, 33).check(variants_of({{Epilogue::kStoreFloat}}), {1, 2, 8, 9, 33});
}

TEST_P(DeviceTest, LinearAtTheSizeOfASmallModel) {
  Rig rig(device());
  const Variant variants[] = {{Epilogue::kStore, Norm::kPlain, true},
                              {Epilogue::kAdd, Norm::kNone, false},
                              {Epilogue::kSwiGlu, Norm::kPlain, false},
                              {Epilogue::kStoreFloat, Norm::kPlain, false}};
  Product(rig, 1552, 896, 5).check(variants, {1, 8, 16, 200});
}

TEST_P(CpuTest, LinearTakesAnyWidth) {
  const std::unique_ptr<Device> device = open(2);
  Rig rig(*device);
  Product(rig, 2, 1, 7).check(variants_of(kEpilogues), {1, 7});
  Product(rig, 70, 37, 7).check(variants_of(kEpilogues), {1, 7});
  Product(rig, 262, 257, 7).check(variants_of(kEpilogues), {1, 7});
}

TEST_P(DeviceTest, LinearTakesThousandsOfRows) {
  constexpr int kRows = 2203;
  Rig rig(device(), {AttentionShape{2, 1, 64}}, kRows);
  Product(rig, 144, 136, 37).check(kMixedVariants, {kRows});
}

TEST_P(DeviceTest, LinearAddsAnOffsetToTheNorm) {
  Rig rig(device());
  Product(rig, 144, 328, 9).check(kMixedVariants, {1, 8, 9, 16, 17, 130});
}

TEST_P(DeviceTest, LinearReadsWeightsInHostMemory) {
  Rig rig(device());
  const Weights weights = random_weights(rig, {.rows = 144, .columns = 328, .is_on_host = true});
  Product(rig, weights, 9).check(kMixedVariants, {1, 8, 16, 17, 257});
}

TEST_P(CpuTest, LinearGivesARowTheSameBitsInAnyBatch) {
  constexpr int kRows = 200;
  const std::unique_ptr<Device> one_thread = open(1);
  const std::unique_ptr<Device> five_threads = open(5);
  Rig whole_rig(*one_thread);
  Rig parts_rig(*five_threads);
  const auto compare = [&](const Matrix& shape, std::span<const Variant> variants) {
    Product whole(whole_rig, random_weights(whole_rig, shape), kRows);
    Product parts(parts_rig, random_weights(parts_rig, shape), kRows);
    for (const Variant& variant : variants) {
      std::vector<double> joined;
      int first_row = 0;
      for (const int rows : {1, 2, 3, 4, 5, 6, 7, 8, 17, 33, 114}) {
        const std::vector<double> part = parts.run(variant, first_row, rows);
        joined.insert(joined.end(), part.begin(), part.end());
        first_row += rows;
      }
      EXPECT_TRUE(same_bits(joined, whole.run(variant, 0, kRows)))
          << describe(shape) << ", " << describe(variant);
    }
  };
  compare({nullptr, 202, 533}, variants_of(kEpilogues));
  for (const WeightFormat format : kCodedFormats)
    compare({nullptr, 202, 533, format}, kMixedVariants);
}

TEST_P(CpuTest, StreamsOfOneDeviceRunAtOnce) {
  const std::unique_ptr<Device> device = open(3);
  const auto repeat_product = [&](int outputs) {
    Rig rig(*device);
    Product product(rig, outputs, 264, 20);
    const std::vector<double> first = product.run({}, 0, 20);
    for (int round = 0; round < 200; ++round) ASSERT_TRUE(same_bits(product.run({}, 0, 20), first));
    product.check({{Variant{}}}, {20});
  };
  const std::jthread other(repeat_product, 200);
  repeat_product(328);
}

}  // namespace
}  // namespace plimsoll
