#include "engine/replica_chooser.h"

#include <gtest/gtest.h>

#include <numeric>

namespace plimsoll {
namespace {

using Loads = std::vector<ReplicaLoad>;

std::vector<TokenId> prompt_from(TokenId first, int length) {
  std::vector<TokenId> prompt(length);
  std::iota(prompt.begin(), prompt.end(), first);
  return prompt;
}

TEST(ReplicaChooser, TakesTheLeastLoadedAndOtherwiseTurns) {
  ReplicaChooser chooser(3, true);
  EXPECT_EQ(chooser.choose(Loads{{4}, {2}, {3}}, prompt_from(0, 10), ""), 1);
  EXPECT_EQ(chooser.choose(Loads(3), prompt_from(0, 10), ""), 0);
  EXPECT_EQ(chooser.choose(Loads(3), prompt_from(0, 10), ""), 2);
}

TEST(ReplicaChooser, APrefixIsWorthSomeLoadButNotAny) {
  ReplicaChooser chooser(2, true);
  EXPECT_EQ(chooser.choose(Loads{{1}, {0}}, prompt_from(0, 2000), ""), 1);
  EXPECT_EQ(chooser.choose(Loads{{0}, {5}}, prompt_from(0, 2100), ""), 1);
  EXPECT_EQ(chooser.choose(Loads{{0}, {5}}, prompt_from(0, 2100), "salt"), 0);
  EXPECT_EQ(chooser.choose(Loads{{0}, {5}}, prompt_from(1, 2100), ""), 0);
  EXPECT_EQ(chooser.choose(Loads{{0}, {20}}, prompt_from(0, 2100), ""), 0);
}

TEST(ReplicaChooser, TellsImagesApart) {
  const auto pieces_with = [](uint8_t key) {
    return std::vector<PromptPiece>{{std::make_shared<PromptImage>(PromptImage{.key = {key}})}};
  };
  const std::vector<TokenId> prompt(1000, 7);
  ReplicaChooser chooser(2, true);
  EXPECT_EQ(chooser.choose(Loads{{1}, {0}}, prompt, "", pieces_with(1)), 1);
  EXPECT_EQ(chooser.choose(Loads{{0}, {1}}, prompt, "", pieces_with(1)), 1);
  EXPECT_EQ(chooser.choose(Loads{{0}, {1}}, prompt, "", pieces_with(2)), 0);
}

TEST(ReplicaChooser, ForgetsWhatNoCacheHolds) {
  const std::vector<TokenId> prompt = prompt_from(0, 9000);
  ReplicaChooser unshared(2, false);
  ReplicaChooser reset(2, true);
  ReplicaChooser slept(2, true);
  for (ReplicaChooser* const chooser : {&unshared, &reset, &slept}) {
    EXPECT_EQ(chooser->choose(Loads{{1}, {0}}, prompt, ""), 1);
  }
  reset.forget_prefixes();
  EXPECT_EQ(unshared.choose(Loads{{0}, {1}}, prompt, ""), 0);
  EXPECT_EQ(reset.choose(Loads{{0}, {1}}, prompt, ""), 0);
  EXPECT_EQ(slept.choose(Loads{{1}, {.is_asleep = true}}, prompt, ""), 0);
}

TEST(ReplicaChooser, PassesOverOneThatTakesNoRequests) {
  ReplicaChooser chooser(2, true);
  EXPECT_EQ(chooser.choose(Loads{{.takes_requests = false}, {900}}, prompt_from(0, 10), ""), 1);
}

}  // namespace
}  // namespace plimsoll
