#include "base/ascii.h"

#include <gtest/gtest.h>

namespace plimsoll {
namespace {

TEST(Ascii, OnlyWholeEscapesAreDecoded) {
  EXPECT_EQ(percent_decoded("a%2Fb%20%zz%-1%4"), "a/b %zz%-1%4");
  EXPECT_EQ(percent_decoded("%c3%A9"), "é");
}

TEST(Ascii, OtherScriptsKeepTheirCase) {
  EXPECT_EQ(lower_case("@AZ[ É"), "@az[ É");
}

}  // namespace
}  // namespace plimsoll
