#include "cli/memory_bars.h"

#include <gmock/gmock.h>

#include <sstream>

namespace plimsoll {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr Terminal kTwentyCells{.columns = 38};

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

std::vector<std::string> draw(const MemoryBar& bar, int64_t limit_bytes,
                              const Terminal& terminal = kTwentyCells) {
  return lines_of(draw_memory_bars({&bar, 1}, limit_bytes, terminal));
}

TEST(MemoryBars, StackTheAccountsToScale) {
  EXPECT_THAT(draw({"now", {{"kv_cache", 250}, {"weights", 500}}, 750}, 1000),
              ElementsAre("  now ##########=====.....|     750 B", "  # weights  = kv_cache",
                          "  | limit 1000 B"));
}

TEST(MemoryBars, CrossTheLimitWhereTheyDoNotFit) {
  EXPECT_EQ(draw({"now", {{"weights", 1000}}, 1000}, 250)[0],
            "  now #####|###############    1000 B");
}

TEST(MemoryBars, ShowOneByteOverTheLimitAndOneByteInAll) {
  EXPECT_THAT(draw({"now", {{"weights", 1001}}, 1001}, 1000)[0], HasSubstr("#|# "));
  EXPECT_THAT(draw({"now", {{"weights", 1000}}, 1000}, 1000)[0], HasSubstr("#| "));
  EXPECT_THAT(draw({"now", {{"weights", 1}}, 1}, 1000)[0], HasSubstr(" #..."));
  EXPECT_THAT(draw({"now", {}, 0}, 0)[0], HasSubstr(" |"));
}

TEST(MemoryBars, CountAsOtherWhatIsSmallUnknownOrInNoAccount) {
  const MemoryBar bar{"now", {{"weights", 500}, {"scratch", 20}, {"of_a_later_release", 80}}, 700};
  const std::vector<std::string> lines = draw(bar, 1000);
  EXPECT_THAT(lines[0], HasSubstr(" ##########****......|"));
  EXPECT_THAT(lines[1], Not(HasSubstr("scratch")));
}

TEST(MemoryBars, AreNoLongerThanTheirTotal) {
  EXPECT_THAT(draw({"now", {{"weights", 800}, {"kv_cache", 800}}, 1000}, 1000)[0],
              HasSubstr(" ##########==========| "));
}

TEST(MemoryBars, FitEveryTerminal) {
  const MemoryBar bar{"floor", {{"weights", 5 << 20}, {"recurrent_state", 3 << 20}}, 9 << 20};
  for (int columns = 24; columns < 200; ++columns) {
    for (int abilities = 0; abilities < 4; ++abilities) {
      const Terminal terminal{
          .columns = columns, .has_colour = abilities % 2 == 1, .has_unicode = abilities >= 2};
      for (const std::string& line : draw(bar, columns << 17, terminal)) {
        EXPECT_LT(columns_of(line), columns) << line;
        if (abilities == 0) {
          EXPECT_THAT(line, ::testing::MatchesRegex("[ -~]+"));
        }
      }
    }
  }
}

TEST(Screen, IsCutToTheWindowAndKeepsItsColours) {
  EXPECT_EQ(as_screen("\x1b[38;5;32m█████\x1b[0m\nb\nc\nd\n", {.columns = 4, .rows = 4}),
            "\x1b[H\x1b[38;5;32m███\x1b[0m\x1b[K\nb\x1b[K\n(2 \x1b[K\n\x1b[J");
}

}  // namespace
}  // namespace plimsoll
