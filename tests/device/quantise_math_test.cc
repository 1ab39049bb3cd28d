#include "device/quantise_math.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <random>

namespace plimsoll {
namespace {

constexpr WeightFormat kCompact = WeightFormat::kInt4Compact;
using Group = float[kCompactGroupColumns];

float kept(WeightFormat format, float value, GroupScale group) {
  return decode_weight(format, encode_weight(format, value, group), group);
}

double squared_error(const Group& values, GroupScale group) {
  double sum = 0;
  for (const float value : values) sum += std::pow(kept(kCompact, value, group) - value, 2);
  return sum;
}

GroupScale plain_fit(const Group& values) {
  const float lowest = std::min(std::ranges::min(values), 0.0F);
  const float step = (std::max(std::ranges::max(values), 0.0F) - lowest) / 15;
  const auto held = CompactSearch<OneLane>::nearest(step, -lowest / step);
  return GroupScale::of(kCompact, held.scale, held.zero);
}

bool can_be_stored(GroupScale group) {
  return widen_group_scale(compact_group_scale(group)).bits == group.bits;
}

template <typename Distribution>
double share_of_plain_error(Distribution distribution, float scale) {
  std::mt19937 random(1);
  double searched = 0;
  double plain = 0;
  for (int count = 0; count < 500; ++count) {
    Group values;
    for (float& value : values) value = scale * distribution(random);
    const GroupScale group = fit_compact(values);
    EXPECT_TRUE(can_be_stored(group));
    searched += squared_error(values, group);
    plain += squared_error(values, plain_fit(values));
  }
  return searched / plain;
}

TEST(FitCompact, LosesLessThanPlainRoundingAtEveryMagnitude) {
  for (const float scale : {1e-5F, 0.02F, 50.0F}) {
    EXPECT_LT(share_of_plain_error(std::normal_distribution<float>(), scale), 0.9) << scale;
    EXPECT_LT(share_of_plain_error(std::student_t_distribution<float>(4), scale), 0.93) << scale;
  }
  EXPECT_LT(share_of_plain_error(std::exponential_distribution<float>(), 1), 1);
  EXPECT_LT(share_of_plain_error(std::exponential_distribution<float>(), -1), 1);
}

TEST(FitCompact, KeepsAWeightNearZeroFarBetterThanPlainRounding) {
  std::mt19937 random(1);
  std::normal_distribution<float> weight;
  double searched = 0;
  double plain = 0;
  for (int count = 0; count < 500; ++count) {
    Group values;
    for (float& value : values) value = weight(random);
    values[5] = 0;
    searched += std::pow(kept(kCompact, 0, fit_compact(values)), 2);
    plain += std::pow(kept(kCompact, 0, plain_fit(values)), 2);
  }
  EXPECT_LT(searched, plain / 4);
}

TEST(FitCompact, KeepsValuesThatLieOnItsGrid) {
  for (const float zero : {0.0F, 3.25F, 7.5F, 15.0F}) {
    Group values;
    for (int at = 0; at < kCompactGroupColumns; ++at) {
      values[at] = (static_cast<float>(at * 7 % 16) - zero) * 0x1.28p-7F;
    }
    EXPECT_EQ(squared_error(values, fit_compact(values)), 0) << zero;
  }
}

// Half a unit in the scale's last place is 1/64 of it.
TEST(FitCompact, KeepsAConstantGroupAndALoneValue) {
  for (const float value : {0.0F, 0.37F, -0.37F, 1000.0F}) {
    Group constant;
    std::ranges::fill(constant, value);
    EXPECT_NEAR(kept(kCompact, value, fit_compact(constant)), value, std::abs(value) / 64);
    const Group lone = {value};
    EXPECT_NEAR(kept(kCompact, value, fit_compact(lone)), value, std::abs(value) / 64);
    EXPECT_EQ(kept(kCompact, 0, fit_compact(lone)), 0);
  }
}

TEST(FitCompact, GivesAScaleThatCanBeStoredForAnyValues) {
  using Limits = std::numeric_limits<float>;
  for (const float odd : {Limits::denorm_min(), 1e-30F, 1e6F, Limits::max(), Limits::infinity(),
                          Limits::quiet_NaN()}) {
    const Group groups[] = {{odd}, {odd, -odd}, {1, -odd}};
    for (const Group& values : groups) {
      const GroupScale group = fit_compact(values);
      EXPECT_TRUE(can_be_stored(group)) << odd;
      for (const float value : values) EXPECT_LT(encode_weight(kCompact, value, group), 16) << odd;
    }
  }
}

TEST(FitRange, IntegerCodesAreWithinHalfAStep) {
  constexpr WeightFormat kFormat = WeightFormat::kInt8Group128;
  const GroupScale group = fit_range(kFormat, -0.3F, 0.7F);
  for (int thousandths = -300; thousandths <= 700; ++thousandths) {
    const float value = static_cast<float>(thousandths) / 1000;
    EXPECT_NEAR(kept(kFormat, value, group), value, 0.501 / 255);
  }
}

}  // namespace
}  // namespace plimsoll
