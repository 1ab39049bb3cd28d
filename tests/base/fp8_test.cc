#include "base/fp8.h"

#include <gtest/gtest.h>

#include <cmath>

namespace plimsoll {
namespace {

TEST(Fp8Test, EveryCodeHasItsValueAndComesBack) {
  for (int code = 0; code < 256; ++code) {
    if (code % 128 == 127) continue;
    const int exponent = code / 8 % 16;
    const double size =
        exponent == 0 ? std::ldexp(code % 8, -9) : std::ldexp(8 + code % 8, exponent - 10);
    const float value = to_float(Fp8{static_cast<uint8_t>(code)});
    EXPECT_EQ(value, code < 128 ? size : -size) << code;
    EXPECT_EQ(to_fp8(value).bits, code);
  }
}

TEST(Fp8Test, RoundsToNearestAndTiesToEven) {
  for (uint8_t code = 0; code < 126; ++code) {
    const float middle = (to_float(Fp8{code}) + to_float(Fp8{static_cast<uint8_t>(code + 1)})) / 2;
    EXPECT_EQ(to_fp8(std::nextafter(middle, 0.0F)).bits, code);
    EXPECT_EQ(to_fp8(middle).bits, code + code % 2);
    EXPECT_EQ(to_fp8(-middle).bits, 128 + code + code % 2);
    EXPECT_EQ(to_fp8(std::nextafter(middle, INFINITY)).bits, code + 1);
  }
}

TEST(Fp8Test, SaturatesAndNeverGivesNan) {
  for (const float value : {449.0F, 480.0F, 1e30F, INFINITY}) {
    EXPECT_EQ(to_float(to_fp8(value)), kLargestFp8);
    EXPECT_EQ(to_float(to_fp8(-value)), -kLargestFp8);
  }
  EXPECT_EQ(std::fabs(to_float(to_fp8(NAN))), kLargestFp8);
  EXPECT_EQ(to_fp8(1e-40F).bits, 0);
}

}  // namespace
}  // namespace plimsoll
