// What a server on a CPU cannot show within a test's time.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "server/repository/config_file.h"
#include "server/repository/config_support.h"
#include "server/repository/latency_summary.h"

namespace plimsoll {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

TEST(LatencySummary, QuantilesAreWithinTheirStatedError) {
  const LatencySummary::Clock::time_point now(1h);
  LatencySummary summary;
  for (int at = 1; at <= 10'000; ++at) summary.add(at * 100us, now);
  const QuantilesUs values = summary.quantiles(now);
  for (size_t at = 0; at < kQuantiles.size(); ++at) {
    EXPECT_NEAR(values[at] / (kQuantiles[at] * 1e6), 1, 0.022);
  }
}

TEST(LatencySummary, ForgetsAfterAMinute) {
  const LatencySummary::Clock::time_point start(1h);
  LatencySummary summary;
  summary.add(100h, start);
  summary.add(0ns, start + 30s);
  EXPECT_GT(summary.quantiles(start + 59s).back(), 3600e6);
  EXPECT_EQ(summary.quantiles(start + 60s).back(), 1);
  summary.add(5ms, start + 60s);
  EXPECT_NEAR(summary.quantiles(start + 60s).back(), 5000, 110);
  EXPECT_TRUE(std::isnan(summary.quantiles(start + 120s).front()));
}

Placement beside_a_gpu(const std::string& groups) {
  return place_model(ConfigFile("", R"({"instance_group":)" + groups + "}"), true);
}

TEST(Placement, FollowsTheKind) {
  EXPECT_FALSE(beside_a_gpu(R"([{"kind":"KIND_CPU"}])").may_use_gpu);
  for (const char* groups : {"[]", "[{}]", R"([{"kind":"KIND_GPU","gpus":[0]}])"}) {
    EXPECT_TRUE(beside_a_gpu(groups).may_use_gpu);
    EXPECT_THAT(beside_a_gpu(groups).notices, IsEmpty());
  }
}

TEST(Placement, NeverTakesAGpuThatWasNotListed) {
  EXPECT_THAT([] { beside_a_gpu(R"([{"kind":"KIND_GPU","gpus":[2]}])"); },
              testing::ThrowsMessage<Error>(HasSubstr("CUDA_VISIBLE_DEVICES=2")));
  EXPECT_THAT(beside_a_gpu(R"([{"kind":"KIND_GPU","gpus":[1,0]}])").notices,
              ElementsAre(HasSubstr("only GPU 0 is used")));
}

}  // namespace
}  // namespace plimsoll
