#include "base/spelling.h"

#include <gtest/gtest.h>

namespace plimsoll {
namespace {

constexpr std::string_view kNames[] = {"n", "top_p", "top_k", "max_tokens",
                                       "gpu-memory-utilization"};

TEST(SpellingTest, FindsTheNameThatWasMeant) {
  EXPECT_EQ(near_miss("gpu-memory-utilisation", kNames), "gpu-memory-utilization");
  EXPECT_EQ(near_miss("maxTokens", kNames), "max_tokens");
  EXPECT_EQ(near_miss("max_toekn", kNames), "max_tokens");
  EXPECT_EQ(near_miss("TopK", kNames), "top_k");
}

TEST(SpellingTest, LeavesOtherWordsAlone) {
  for (const std::string_view word : {"", "m", "tags", "metadata", "max_tools_calls"}) {
    EXPECT_EQ(near_miss(word, kNames), std::nullopt) << word;
  }
}

}  // namespace
}  // namespace plimsoll
