// What the scheduler's choices cost under a model of the device. No clock is read.

#include <gtest/gtest.h>

#include <algorithm>
#include <span>

#include "engine/cost_model.h"

namespace plimsoll::cost_model {
namespace {

std::vector<Call> many(int count, const Call& call) {
  std::vector<Call> calls(count, call);
  return calls;
}

TEST(Throughput, SaturatedLoadsNeitherPreemptNorLeaveTheDeviceIdle) {
  for (const auto& [calls, least_tokens_per_second] :
       {std::pair(many(3000, {128, 128}), 20'200), std::pair(many(1000, {1000, 1000}), 8'850),
        std::pair(many(1000, {2048, 128}), 2'250)}) {
    const Bill bill = run(calls);
    EXPECT_GE(bill.tokens_per_second(), least_tokens_per_second);
    EXPECT_EQ(bill.preemptions, 0);
    EXPECT_EQ(bill.idle_launches, 0);
  }
}

TEST(Throughput, AGrowingCacheRunsTheSameStepsAsAReservedOne) {
  for (const auto& calls : {many(3000, {128, 128}), many(400, {2048, 128})}) {
    EXPECT_EQ(run(calls).step_rows, run(calls, {.reserves = true}).step_rows);
  }
}

TEST(Throughput, AHugeMaxTokensCostsNoConcurrency) {
  EXPECT_EQ(run(many(2000, {128, 128, 100'000})).most_running, 1024);
  EXPECT_EQ(run(many(440, {1000, 100, 100'000})).most_running, 440);
}

TEST(Throughput, ASharedPrefixCountsOnce) {
  const Call call{.prompt_tokens = 4000, .output_tokens = 200, .shared_tokens = 3990};
  EXPECT_EQ(run(many(300, call)).most_running, 300);
}

TEST(Throughput, AShortageFarAheadKeepsNobodyWaiting) {
  EXPECT_EQ(run(many(100, {16, 5000})).most_running, 100);
}

TEST(Throughput, RepliesThatAllRunLongAreLearned) {
  const int64_t at_first = run(many(800, {2000, 500, 100'000})).preemptions;
  EXPECT_GT(at_first, 0);
  EXPECT_EQ(run(many(1600, {2000, 500, 100'000})).preemptions, at_first);
}

int largest_step_beside_streams(int long_prompts, StepSize step_size) {
  constexpr int kArrivalStep = 10;
  std::vector<Call> calls = many(32, {128, 200});
  calls.insert(calls.end(), long_prompts,
               {.prompt_tokens = 16'000, .output_tokens = 1, .arrival_step = kArrivalStep});
  const Bill bill = run(calls, {.step_size = step_size});
  return std::ranges::max(std::span(bill.step_rows).subspan(kArrivalStep));
}

TEST(Throughput, StreamsWaitInProportionToThePromptsThatDo) {
  EXPECT_EQ(largest_step_beside_streams(1, StepSize::kAdaptive), 512);
  EXPECT_EQ(largest_step_beside_streams(4, StepSize::kAdaptive), 2048);
  EXPECT_EQ(largest_step_beside_streams(16, StepSize::kAdaptive), 8192);
  EXPECT_EQ(largest_step_beside_streams(1, StepSize::kAlwaysFull), 8192);
}

TEST(Throughput, APromptAloneGetsFullSteps) {
  EXPECT_EQ(run({{16'384, 1}}).step_rows, (std::vector{8192, 8192}));
}

}  // namespace
}  // namespace plimsoll::cost_model
