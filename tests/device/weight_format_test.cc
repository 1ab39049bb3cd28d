#include "device/weight_format.h"

#include <gtest/gtest.h>

#include <cmath>

#include "device/device.h"

namespace plimsoll {
namespace {

using enum WeightFormat;

TEST(GroupScaleTest, HoldsEveryFp16ScaleAndEveryZero) {
  for (int mantissa = 1; mantissa < 2048; ++mantissa) {
    const float scale = std::ldexp(mantissa % 3 == 0 ? -1.0F : 1.0F, mantissa % 30 - 24) *
                        static_cast<float>(mantissa);
    const float quarters = static_cast<float>(mantissa % 128) / 4;
    const GroupScale narrow = GroupScale::of(kInt4Group32, scale, quarters);
    ASSERT_EQ(narrow.scale(kInt4Group32), scale);
    ASSERT_EQ(narrow.zero(kInt4Group32), quarters);
    const GroupScale wide =
        GroupScale::of(kInt8Group128, scale, static_cast<float>(mantissa % 256));
    ASSERT_EQ(wide.scale(kInt8Group128), scale);
    ASSERT_EQ(wide.zero(kInt8Group128), mantissa % 256);
  }
}

TEST(GroupScaleTest, RoundsToTheNearest) {
  EXPECT_EQ(GroupScale::of(kInt8Group32, 1 + 0x3p-17F).scale(kInt8Group32), 1 + 0x1p-15F);
  EXPECT_EQ(GroupScale::of(kInt8Group32, 1 + 0x1p-17F).scale(kInt8Group32), 1);
  EXPECT_EQ(GroupScale::of(kInt8Group32, 1, 7.4F).zero(kInt8Group32), 7);
  EXPECT_EQ(GroupScale::of(kInt8Group32, 1, 7.6F).zero(kInt8Group32), 8);
  EXPECT_EQ(GroupScale::of(kInt4Group128, 1, 7.4F).zero(kInt4Group128), 7.5F);
  EXPECT_EQ(GroupScale::of(kFp8Group128, 0.1F).scale(kFp8Group128), 0.1F);
  EXPECT_EQ(GroupScale::of(kFp8Group128, 0.1F).zero(kFp8Group128), 0);
}

TEST(GroupScaleTest, DecodesWeights) {
  EXPECT_EQ(decode_weight(kInt4Group32, 3, GroupScale::of(kInt4Group32, -2, 8.25F)), 10.5F);
  EXPECT_EQ(decode_weight(kInt8Group32, 255, GroupScale::of(kInt8Group32, 0.5F, 128)), 63.5F);
  EXPECT_EQ(decode_weight(kFp8Group128, 0xfe, GroupScale::of(kFp8Group128, 0.25F)), -112);
}

TEST(GroupScaleTest, DecodesWithHalfScales) {
  EXPECT_EQ(decode_weight(kInt4Offset, 3, GroupScale::of_halves(2, 0.375F)), 5.625F);
  EXPECT_EQ(decode_weight(kInt5Offset, 31, GroupScale::of_halves(0, 7)), -7);
  EXPECT_EQ(decode_weight(kInt6Group16, 63, GroupScale::of_halves(-0.5F)), -15.5F);
}

TEST(GroupScaleTest, HalvesRoundToTheNearestAndToEven) {
  for (uint16_t half = 0; half < 0x7bff; ++half) {
    const float value = half_to_float(half);
    const float tie = (value + half_to_float(half + 1)) / 2;
    ASSERT_EQ(float_to_half(value), half);
    ASSERT_EQ(float_to_half(-value), half | 0x8000);
    ASSERT_EQ(float_to_half(std::nextafter(tie, 0.0F)), half);
    ASSERT_EQ(float_to_half(tie), half + half % 2);
    ASSERT_EQ(float_to_half(std::nextafter(tie, INFINITY)), half + 1);
  }
  EXPECT_EQ(half_to_float(float_to_half(1e9F)), kLargestHalf);
}

TEST(GroupScaleTest, EveryCompactScaleSurvivesWidening) {
  for (uint32_t bits = 0; bits <= 0xffff; ++bits) {
    const GroupScale group = widen_group_scale(static_cast<uint16_t>(bits));
    ASSERT_EQ(compact_group_scale(group), bits);
    ASSERT_EQ(group.zero(kInt4Compact), (bits % 64) / 4.0);
    ASSERT_EQ(group.scale(kInt4Compact),
              std::ldexp(32 + (bits >> 6) % 32, static_cast<int>(bits >> 11) - 29));
  }
  EXPECT_EQ(widen_group_scale(0).scale(kInt4Compact), kSmallestCompactScale);
  EXPECT_EQ(widen_group_scale(0xffff).scale(kInt4Compact), kLargestCompactScale);
}

TEST(CodedAreaTest, PutsAlignedCodesAfterTheScales) {
  constexpr CodedArea kArea{.row_count = 3, .column_count = 136};
  EXPECT_EQ(kArea.row_groups(kInt4Compact), 5);
  EXPECT_EQ(kArea.row_groups(kFp8Group128), 2);
  EXPECT_EQ(kArea.codes_offset_bytes(kInt4Compact), 64);
  EXPECT_EQ(kArea.bytes(kInt4Compact), 64 + 3 * 136);
}

}  // namespace
}  // namespace plimsoll
