#include "text/tokenizer/stop_matcher.h"

#include <gtest/gtest.h>

#include <random>

#include "base/error.h"

namespace plimsoll {
namespace {

using Strings = std::vector<std::string>;

// What each piece lets through, and last what finish() does.
Strings stream(const Strings& stops, const Strings& pieces, bool include_stop = false) {
  StopMatcher matcher(stops, include_stop);
  Strings shown;
  for (const std::string& piece : pieces) matcher.push(piece, shown.emplace_back());
  matcher.finish(shown.emplace_back());
  return shown;
}

TEST(StopMatcher, HoldsOnlyWhatMayBecomeAStop) {
  EXPECT_EQ(stream({"defg"}, {"abcd", "e", "fgh", "i"}), (Strings{"abc", "", "", "", ""}));
  EXPECT_EQ(stream({"defg"}, {"abcd", "e", "xd"}), (Strings{"abc", "", "dex", "d"}));
  EXPECT_EQ(stream({"defg"}, {"abcd", "efgh"}, true), (Strings{"abcd", "efg", ""}));
  EXPECT_EQ(stream({}, {"ab"}), (Strings{"ab", ""}));
}

TEST(StopMatcher, KeepsCharactersWhole) {
  EXPECT_EQ(stream({"é!"}, {"aè", "é", "è"}), (Strings{"aè", "", "éè", ""}));
  EXPECT_EQ(stream({"x"}, {"a\xF0\x9F", "\x9A", "\xA2"}), (Strings{"a", "", "🚢", ""}));
}

TEST(StopMatcher, RefusesStopsThatCannotMatch) {
  EXPECT_THROW(stream({""}, {}), Error);
  EXPECT_THROW(stream({"\xA9"}, {}), Error);
}

TEST(StopMatcher, FollowsALongStopThatKeepsAlmostMatching) {
  const Strings stops = {std::string(200'000, 'a') + "b"};
  StopMatcher matcher(stops, false);
  std::string text;
  for (int i = 0; i < 500'000; ++i) matcher.push("a", text);
  EXPECT_EQ(matcher.push("b", text), 0);
  EXPECT_EQ(text.size(), 300'000);
}

std::pair<std::optional<size_t>, std::string> search_plainly(const Strings& stops,
                                                             const std::string& text) {
  for (size_t end = 1; end <= text.size(); ++end) {
    for (size_t begin = 0; begin < end; ++begin) {
      for (size_t i = 0; i < stops.size(); ++i) {
        if (text.substr(begin, end - begin) == stops[i]) return {i, text.substr(0, begin)};
      }
    }
  }
  return {std::nullopt, text};
}

TEST(StopMatcher, AgreesWithAPlainSearchHoweverTheTextIsCut) {
  std::mt19937 random(1);
  const auto word = [&](size_t shortest, size_t longest) {
    std::string letters(shortest + random() % (longest - shortest + 1), 'a');
    for (char& letter : letters) letter = "aab"[random() % 3];
    return letters;
  };
  for (int round = 0; round < 2000; ++round) {
    const Strings stops = {word(2, 7), word(4, 7), word(4, 7)};
    StopMatcher matcher(stops, false);
    std::string whole;
    std::string shown;
    std::optional<size_t> found;
    for (int i = 0; i < 8; ++i) {
      const std::string piece = word(0, 5);
      whole += piece;
      found = matcher.push(piece, shown);
    }
    matcher.finish(shown);
    ASSERT_EQ(std::pair(found, shown), search_plainly(stops, whole)) << whole;
  }
}

}  // namespace
}  // namespace plimsoll
