#include "base/json_strings.h"

#include <gmock/gmock.h>

#include "base/json.h"
#include "support/error_message.h"

namespace plimsoll {
namespace {

using testing::HasSubstr;

TEST(PlainStrings, EachReturnsToItsPlace) {
  const std::string first(5000, 'a');
  const std::string second(6000, 'b');
  const Json value = {{"quotes \"\\", ""},
                      {first, {"", second, "\\", first + "\"", "é" + first, second + "\n", first}},
                      {"last", second}};
  const std::string text = dump_json(value);
  EXPECT_EQ(find_plain_strings(text).size(), 4);
  EXPECT_EQ(parse_json(text, "it"), value);
  EXPECT_EQ(parse_json('"' + first + '"', "it"), first);
}

TEST(PlainStrings, AnErrorKeepsItsPlace) {
  const std::string start = "[\"" + std::string(5000, 'a');
  EXPECT_THAT(error_message([&] { parse_json(start + "\",?]", "it"); }),
              HasSubstr("at byte 5005: syntax error"));
  EXPECT_THAT(error_message([&] { parse_json(start, "it"); }), HasSubstr("missing closing quote"));
  EXPECT_THAT(error_message([&] { parse_json(start + "\\", "it"); }), HasSubstr("not valid JSON"));
}

}  // namespace
}  // namespace plimsoll
