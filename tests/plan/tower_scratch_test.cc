// However a tower's blocks are spread over steps, each step fits the scratch that was planned.

#include <gtest/gtest.h>

#include <cstdlib>

#include "base/byte_size.h"
#include "device/dry/dry_device.h"
#include "device/gpu.h"
#include "plan/arrangement.h"
#include "plan/footprint.h"
#include "runner/runner.h"

namespace plimsoll {
namespace {

constexpr int kImageTokens = 1280;

void run_every_size(const Model& model, const Sizing& sizing) {
  const RunnerShape shape = measure_footprint(model, sizing, {}, 2048, 64, kImageTokens).shape;
  const std::unique_ptr<Device> device = open_dry_device(sizing);
  const Ledger ledger("a dry run", 1024 * kGiB);
  const Claim claim = ledger.open_claim();
  Runner runner(*device, model, shape, {claim, claim});
  const TowerShape& tower = shape.images.value().tower;
  const int side = tower.patch_size * tower.merge_size;
  int tiers = 1;
  for (int tokens = 32; tokens <= kImageTokens; tokens += 32) {
    while (shape.scratch_tiers.at(tiers - 1).image_tokens < tokens) ++tiers;
    runner.apply({.scratch_tiers = tiers, .has_image_store = true});
    for (const int blocks : {1, 9, tower.depth}) {
      for (int first = 0; first < tower.depth; first += blocks) {
        Step step;
        step.tower = {
            {{.size = {tokens * side, side}}}, first, std::min(first + blocks, tower.depth)};
        std::vector<PickResult> results;
        runner.launch(step);
        runner.wait(results);
      }
    }
  }
}

TEST(TowerScratch, HoldsAnyRunOfBlocks) {
  const std::unique_ptr<Sizing> sizing = make_gpu_sizing(known_gpu_card("RTX 4060"));
  for (const char* name : {"Qwen2.5-VL-7B-Instruct", "Qwen3-VL-8B-Instruct", "Qwen3.5-9B"}) {
    const std::shared_ptr<const Model> model =
        make_model(Config::read(fmt::format(PLIMSOLL_CONFIGS "/{}.json", name)));
    for (const bool is_on_host : {false, true}) {
      SCOPED_TRACE(fmt::format("{}{}", name, is_on_host ? ", with its tower on the host" : ""));
      const ModelSpec spec = arrange(model->spec(), {.has_tower_on_host = is_on_host}, *sizing);
      // Overrunning the scratch aborts.
      EXPECT_EXIT((run_every_size(*with_spec(model, spec), *sizing), std::_Exit(0)),
                  testing::ExitedWithCode(0), "");
    }
  }
}

}  // namespace
}  // namespace plimsoll
