#include "engine/pipelines/batcher.h"

#include <gmock/gmock.h>

namespace plimsoll {
namespace {

using std::chrono::microseconds;

constexpr std::chrono::steady_clock::time_point kStart{std::chrono::seconds(1)};

Batching usual() {
  return {.max_batch_size = 8,
          .is_dynamic = true,
          .preferred_sizes = {2, 4},
          .max_delay_us = 1000,
          .is_ragged = {true}};
}

// No two calls have the same shape.
BatchChoice choose(const Batching& batching, const std::vector<int>& sizes, int waited_us = 0) {
  std::vector<WaitingCall> calls;
  calls.reserve(sizes.size());
  for (const int size : sizes) {
    calls.push_back({size, {{ElementType::kUint8, {std::ssize(calls)}}}, kStart});
  }
  BatchChooser chooser(batching);
  for (const WaitingCall& call : calls) {
    if (!chooser.add(call)) break;
  }
  return chooser.choose(kStart + microseconds(waited_us));
}

TEST(BatchChooser, TheLargestPreferredSizeRunsAtOnce) {
  EXPECT_EQ(choose(usual(), {1, 1, 2, 1}).call_count, 3);
  EXPECT_EQ(choose(usual(), {2, 3}).call_count, 1);
}

TEST(BatchChooser, AnyOtherWaitsForItsDelayUnlessItCannotGrow) {
  EXPECT_EQ(choose(usual(), {3, 2}, 999).call_count, 0);
  EXPECT_EQ(choose(usual(), {3, 2}, 999).due, kStart + microseconds(1000));
  EXPECT_EQ(choose(usual(), {3, 2}, 1000).call_count, 2);
  EXPECT_EQ(choose(usual(), {3, 2, 4}).call_count, 2);
  EXPECT_EQ(choose(usual(), {3, 5, 1}).call_count, 2);
  EXPECT_EQ(choose(usual(), {}).due, std::nullopt);
}

TEST(BatchChooser, OnlyRaggedInputsMayDifferAndOnlyDynamicBatchesMerge) {
  Batching batching = usual();
  batching.is_ragged = {false};
  EXPECT_EQ(choose(batching, {1, 1}).call_count, 1);
  batching = usual();
  batching.is_dynamic = false;
  EXPECT_EQ(choose(batching, {1, 1}).call_count, 1);
}

}  // namespace
}  // namespace plimsoll
