// A GPU has a kernel of its own for products of one row.

#include <algorithm>
#include <cmath>

#include "device/product.h"

namespace plimsoll {
namespace {

constexpr Variant kLogits[] = {{Epilogue::kStoreFloat, Norm::kNone, false}};
constexpr int kDistinctOutputs = 37;

std::vector<WeightFormat> every_format() {
  std::vector<WeightFormat> formats(std::begin(kCodedFormats), std::end(kCodedFormats));
  formats.push_back(WeightFormat::kPackedBf16);
  return formats;
}

void check_shape(Device& device, int outputs, int columns, std::span<const Variant> variants) {
  if (device.sizing().traits().is_host) GTEST_SKIP() << "these shapes are for a GPU's blocks";
  for (const WeightFormat format : every_format()) {
    Rig rig(device);
    Product(rig, random_weights(rig, {nullptr, outputs, columns, format}, kDistinctOutputs), 1)
        .check(variants, {1});
  }
}

TEST_P(DeviceTest, OneRowMeetsSeveralBandsInEachBlock) {
  check_shape(device(), 9004, 1160, kMixedVariants);
}

TEST_P(DeviceTest, OneRowMeetsMoreBandsThanOneRoundOfBlocksHolds) {
  check_shape(device(), 70001, 72, kLogits);
}

TEST_P(DeviceTest, OneRowIsLongerThanOneSweepOfLoads) {
  check_shape(device(), 44, 16904, kMixedVariants);
}

TEST_P(DeviceTest, OneRowIsTooLongForSharedMemory) {
  check_shape(device(), 40, 24008, kLogits);
}

TEST_P(DeviceTest, OneRowTakesExtremeInputs) {
  Rig rig(device());
  for (const WeightFormat format : every_format()) {
    for (const float factor : {0.0F, 0x1p-40F, 0x1p40F}) {
      Product product(rig, random_weights(rig, {nullptr, 48, 256, format}), 1);
      for (Bf16& value : product.inputs()) value = to_bf16(to_float(value) * factor);
      product.check(kLogits, {1});

      product.inputs()[5] = to_bf16(NAN);
      EXPECT_TRUE(std::ranges::all_of(product.run(kLogits[0], 0, 1),
                                      [](double sum) { return std::isnan(sum); }));
    }
  }
}

}  // namespace
}  // namespace plimsoll
