#include "server/model_choice.h"

#include <gtest/gtest.h>

namespace plimsoll {
namespace {

TEST(ModelChoice, FindsOnlyTheOutermostField) {
  EXPECT_EQ(find_model_field(R"({"model":"a"})"), "a");
  EXPECT_EQ(
      find_model_field(R"({"x": [{"model": "b"}], "y": "\"model\": {", "model" : "a\/\u00e9"})"),
      "a/é");
  EXPECT_EQ(find_model_field(R"({"prompt": "model", "mod\u0065l": "b", "model": "a"})"), "a");
  for (const char* const body : {"", R"({"x": {"model": "b"}})", R"({"model": null})",
                                 R"({"model": "a)", R"({"model":)", R"({"model)", R"({"\)"}) {
    EXPECT_EQ(find_model_field(body), std::nullopt) << body;
  }
}

TEST(ModelChoice, TakesItsParameterAndLeavesTheOthers) {
  http::Request request;
  request.query = "level=1&model=a%2Fb+c&mode=wait";
  EXPECT_EQ(take_queried_model(request), "a/b c");
  EXPECT_EQ(request.query, "level=1&mode=wait");
  EXPECT_EQ(take_queried_model(request), std::nullopt);
  request.query = "model=a";
  EXPECT_EQ(take_queried_model(request), "a");
  EXPECT_EQ(request.query, "");
}

}  // namespace
}  // namespace plimsoll
