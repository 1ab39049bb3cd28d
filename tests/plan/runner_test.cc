#include "runner/runner.h"

#include <gmock/gmock.h>

#include "device/cpu/cpu_device.h"
#include "plan/arrangement.h"
#include "plan/footprint.h"
#include "plan/random_checkpoint.h"
#include "plan/tiny_config.h"
#include "runner/layer_kinds.h"
#include "support/temp_folder.h"

namespace plimsoll {
namespace {

constexpr int kRows = 32;

// Rows of one sequence whose cache is one page, with the last row's likeliest tokens asked for.
Step step_of(const std::vector<TokenId>& tokens, int cached_tokens, int32_t page) {
  Step step;
  const auto rows = static_cast<int>(tokens.size());
  step.batch = {.tokens = tokens,
                .segments = {{0, rows, cached_tokens}},
                .page_tables = {{{page}, {0, 1}, {0}}},
                .picks = {{.row = rows - 1, .top_count = kMaxTopLogprobs}}};
  for (int at = cached_tokens; at < cached_tokens + rows; ++at) {
    step.batch.positions.push_back({{at, at, at}});
  }
  return step;
}

class CpuRunner : public testing::Test {
 protected:
  void SetUp() override { start({}); }

  void start(const Arrangement& arrangement) {
    const TempFolder folder;
    weights = write_checkpoint(model->spec(), folder);
    runner.reset();
    arranged = with_spec(model, arrange(model->spec(), arrangement, device->sizing()));
    runner.emplace(*device, *arranged, footprint.shape, RunnerClaims{device_claim, host_claim});
    runner->load(Safetensors(folder.path()), [] { return false; });
    MemoryChange everything{.scratch_tiers = footprint.shape.scratch_tiers.size()};
    for (int slab = 0; slab < group.max_slabs; ++slab) everything.map.push_back({0, slab});
    ASSERT_FALSE(runner->apply(everything).was_refused);
  }

  std::vector<float> logprobs_of(const Step& step) {
    std::vector<PickResult> results;
    runner->launch(step);
    runner->wait(results);
    std::vector<float> logprobs;
    for (const TokenLogprob& top : results.at(0).top) logprobs.push_back(top.logprob);
    return logprobs;
  }

  const std::shared_ptr<const Model> model = make_model(tiny_config());
  std::unique_ptr<Model> arranged;
  const std::unique_ptr<Device> device = open_cpu_device({});
  const Footprint footprint =
      measure_footprint(*model, device->sizing(), {.kv_slab_bytes = 2 * kMiB}, 8192, kRows);
  const CacheGroup& group = footprint.shape.cache_groups.front();
  const Ledger device_ledger{"the device", kGiB};
  const Ledger host_ledger{"the host", kGiB};
  const Claim device_claim = device_ledger.open_claim();
  const Claim host_claim = host_ledger.open_claim();
  std::vector<Bf16> weights;
  std::optional<Runner> runner;
};

TEST_F(CpuRunner, TakesWhatTheDryRunSaidAndGivesItAllBack) {
  EXPECT_LE(runner->rehearse(kRows, Runner::Layers::kAll),
            footprint.shape.scratch_tiers.back().bytes);
  EXPECT_EQ(device_ledger.report().account_bytes, footprint.device);
  EXPECT_EQ(host_ledger.report().account_bytes, footprint.host);
  runner.reset();
  EXPECT_EQ(device_ledger.report().charged_bytes, 0);
  EXPECT_EQ(host_ledger.report().charged_bytes, 0);
}

TEST_F(CpuRunner, WeightsOnTheHostAreChargedThereAndGiveTheSameResults) {
  constexpr auto kWeights = static_cast<size_t>(Account::kWeights);
  for (const std::optional<Precision> precision :
       {std::optional<Precision>(), {Precision::kInt4}}) {
    start({.precision = precision, .has_table_on_host = precision.has_value()});
    const std::vector<float> expected = logprobs_of(step_of({5, 40, 7}, 0, 0));
    for (const int64_t layer_bytes : {100 * kKiB, kGiB}) {
      start({.precision = precision,
             .has_table_on_host = true,
             .host_layer_bytes = layer_bytes,
             .has_head_on_host = layer_bytes == kGiB});
      EXPECT_EQ(logprobs_of(step_of({5, 40, 7}, 0, 0)), expected);
      EXPECT_EQ(host_ledger.report().account_bytes[kWeights], kMappingBytes);
    }
  }
  runner.reset();
  EXPECT_EQ(device_ledger.report().charged_bytes, 0);
  EXPECT_EQ(host_ledger.report().charged_bytes, 0);
}

TEST(LayerKinds, EachCacheFormatAndPlacementBringsOneLayer) {
  const std::unique_ptr<Sizing> sizing = make_cpu_sizing({});
  const auto model = make_model(Config::read(PLIMSOLL_CONFIGS "/Qwen3.5-0.8B.json"));
  std::vector<LayerPages> pages;
  for (const LayerCache& cache : model->spec().caches) {
    pages.push_back({cache.kind == CacheKind::kState ? 0 : 1, nullptr, cache});
  }
  const auto layers_with = [&](const std::function<void(const std::string&, Matrix&)>& change) {
    std::vector<Matrix> matrices;
    for (const TensorSpec& tensor : model->spec().tensors) {
      matrices.push_back(matrix_of(tensor));
      if (!tensor.sources.empty()) change(tensor.sources.front().name, matrices.back());
    }
    return layers_of_each_kind(*model, *sizing, matrices, pages);
  };
  EXPECT_THAT(layers_with([](const std::string&, Matrix&) {}), testing::ElementsAre(0, 3));
  EXPECT_THAT(layers_with([](const std::string& name, Matrix& matrix) {
                if (name.ends_with(".9.mlp.down_proj.weight")) {
                  matrix.format = WeightFormat::kInt8Group128;
                }
                matrix.is_on_host = name.ends_with(".20.mlp.down_proj.weight") ||
                                    name.ends_with(".21.mlp.down_proj.weight");
              }),
              testing::ElementsAre(0, 3, 9, 20));
}

TEST_F(CpuRunner, ACopiedBlockGivesTheSameResults) {
  const std::vector<float> expected = logprobs_of(step_of({5, 6, 7, 8}, 0, group.page_of(1)));
  const BlockId elsewhere = group.blocks_per_slab + 3;
  const Step next_token = step_of({8}, 3, group.page_of(elsewhere));
  EXPECT_NE(logprobs_of(next_token), expected);

  std::vector<PickResult> results;
  runner->launch({.copies = {{0, 1, elsewhere}}, .batch = {.page_tables = {PageTable()}}});
  runner->wait(results);
  runner->apply({.unmap = {{0, 0}}});
  EXPECT_EQ(logprobs_of(next_token), expected);
}

}  // namespace
}  // namespace plimsoll
