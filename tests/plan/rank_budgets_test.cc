#include <gmock/gmock.h>

#include "base/byte_size.h"
#include "device/dry/dry_device.h"
#include "device/gpu.h"
#include "plan/planner.h"
#include "runner/runner.h"

namespace plimsoll {
namespace {

class RankBudgets : public testing::TestWithParam<std::pair<const char*, Split>> {
 protected:
  Fit fit_in(int64_t limit_bytes, int64_t leader_limit_bytes = 8 * kGiB) const {
    const Surroundings around{.device_limit_bytes = limit_bytes,
                              .host_limit_bytes = 8 * kGiB,
                              .context_bytes = kContextBytes,
                              .collectives_bytes = kCollectivesBytes};
    return fit_model({.model_name = "the model",
                      .model = model,
                      .sizing = *sizing,
                      .options = {.adapt = false, .max_model_len = 8192, .split = split},
                      .around = around,
                      .leader = Surroundings{.host_limit_bytes = leader_limit_bytes}});
  }

  static constexpr int64_t kContextBytes = 300 * kMiB;
  static constexpr int64_t kCollectivesBytes = 500 * kMiB;
  const Split split = GetParam().second;
  const std::shared_ptr<const Model> model =
      make_model(Config::read(std::string(PLIMSOLL_CONFIGS "/") + GetParam().first + ".json"));
  const std::unique_ptr<Sizing> sizing = make_gpu_sizing(known_gpu_card("H100"));
};

TEST_P(RankBudgets, AtTheFloorTheFullestRanksRunnerTakesExactlyTheLimit) {
  const int64_t floor_bytes = fit_in(80 * kGiB).plan.floor_bytes;
  const Fit fit = fit_in(floor_bytes);
  ASSERT_TRUE(fit.plan.fits);
  const std::unique_ptr<Device> device = open_dry_device(*sizing);
  int64_t most_bytes = 0;
  for (int rank = 0; rank < split.replica_ranks(); ++rank) {
    const Budget& budget = fit.rank_budgets.at(rank);
    const auto shard =
        with_spec(model, arrange(model->spec(), fit.arrangement, *sizing, {split, rank}));
    const Ledger ledger("the GPU", floor_bytes - kContextBytes - kCollectivesBytes);
    const Ledger host_ledger("the host", budget.host_floor_bytes);
    const Claim claim = ledger.open_claim();
    const Claim host_claim = host_ledger.open_claim();
    Runner runner(*device, *shard, budget.shape, {claim, host_claim});
    MemoryChange all{.scratch_tiers = budget.shape.scratch_tiers.size(), .has_image_store = true};
    for (int group = 0; group < std::ssize(budget.shape.cache_groups); ++group) {
      for (int slab = 0; slab < budget.shape.cache_groups[group].max_slabs; ++slab)
        all.map.push_back({group, slab});
    }
    EXPECT_FALSE(runner.apply(all).was_refused);
    EXPECT_EQ(claim.used_bytes(), budget.device_floor_bytes);
    most_bytes = std::max(most_bytes, claim.used_bytes());
  }
  EXPECT_EQ(most_bytes + kContextBytes + kCollectivesBytes, floor_bytes);
}

TEST_P(RankBudgets, EveryRankHasTheSchedulersLimitsAndSlabs) {
  const Fit fit = fit_in(40 * kGiB);
  const RunnerShape& steered = fit.budget.shape;
  const auto slabs_of = [](const CacheGroup& group) {
    return std::tuple(group.max_slabs, group.blocks_per_slab, group.slab_bytes,
                      group.slab_stride_pages);
  };
  EXPECT_EQ(steered.stages, split.stages);
  for (int rank = 0; rank < split.replica_ranks(); ++rank) {
    const Budget& budget = fit.rank_budgets.at(rank);
    const RunnerShape& shape = budget.shape;
    EXPECT_TRUE(
        std::ranges::equal(shape.cache_groups, steered.cache_groups, {}, slabs_of, slabs_of));
    EXPECT_EQ(shape.limits.rows, steered.limits.rows);
    EXPECT_EQ(shape.limits.pages, steered.limits.pages);
    EXPECT_EQ(shape.images.has_value(), steered.images && rank < split.tensor_ranks);
    for (size_t tier = 0; tier < shape.scratch_tiers.size(); ++tier) {
      EXPECT_EQ(shape.scratch_tiers[tier].rows, steered.scratch_tiers.at(tier).rows);
      EXPECT_LE(shape.scratch_tiers[tier].bytes, steered.scratch_tiers.at(tier).bytes);
    }
    EXPECT_EQ(budget.request_cap_bytes + budget.decoding_bytes + budget.named_images_bytes, 0);
  }
}

TEST_P(RankBudgets, WhatTheLeaderIsPromisedStaysWithinItsLimit) {
  const int64_t floor_bytes = fit_in(40 * kGiB).plan.leader.value().floor_bytes;
  EXPECT_THAT(fit_in(40 * kGiB, floor_bytes - 1).plan.refusal, testing::HasSubstr("in the leader"));
  for (const int64_t limit_bytes : {floor_bytes, floor_bytes + 20 * kMiB}) {
    const Fit fit = fit_in(40 * kGiB, limit_bytes);
    const Budget& budget = fit.budget;
    ASSERT_TRUE(fit.plan.fits);
    EXPECT_GT(budget.host_floor_bytes, split.replicas * fit.steering_bytes);
    EXPECT_LE(budget.host_floor_bytes + budget.request_floor_bytes + budget.named_images_bytes +
                  split.replicas * budget.decoding_bytes,
              limit_bytes);
  }
}

INSTANTIATE_TEST_SUITE_P(Splits, RankBudgets,
                         testing::Values(std::pair("GLM-4.5V", Split{4, 2, 1, true}),
                                         std::pair("Qwen3.5-9B", Split{2, 3, 2}),
                                         std::pair("Qwen3-0.6B", Split{1, 1, 3})));

}  // namespace
}  // namespace plimsoll
