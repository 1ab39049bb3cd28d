#include "plan/planner.h"

#include <gmock/gmock.h>

#include "base/byte_size.h"
#include "device/cpu/cpu_device.h"
#include "device/gpu.h"
#include "support/error_message.h"

namespace plimsoll {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int64_t kPlentyBytes = 1024 * kGiB;
constexpr const char* kQwen = "Qwen2.5-7B-Instruct";
constexpr const char* kMistral = "Mistral-7B-v0.1";

class Planner : public testing::TestWithParam<std::string> {
 protected:
  // Only the steps, the table's place and the context may change; fitter_test.cc has the rest.
  Plan plan(const std::string& name, int64_t limit_bytes, FitOptions options = {}) const {
    options.quantization = kNoQuantization;
    options.kv_cache_format = CacheFormat::kBf16;
    options.host_layer_bytes = 0;
    const std::shared_ptr<const Model> model =
        make_model(Config::read(PLIMSOLL_CONFIGS "/" + name + ".json"));
    const Surroundings around{.device_limit_bytes = limit_bytes,
                              .host_limit_bytes = traits.is_host ? limit_bytes : kPlentyBytes,
                              .context_bytes = traits.context_bytes,
                              .program_bytes = 40 * kMiB};
    return fit_model({name, model, *sizing, options, around}).plan;
  }
  int64_t floor_bytes(const std::string& name, std::optional<int> context) const {
    return plan(name, kPlentyBytes, {.max_model_len = context}).device.floor_bytes;
  }
  int64_t movable_table_bytes() const { return plan(kQwen, kMiB).host_weights_bytes; }

  const std::unique_ptr<Sizing> sizing = GetParam() == "cpu"
                                             ? make_cpu_sizing({.thread_count = 4})
                                             : make_gpu_sizing(known_gpu_card("H100"));
  const DeviceTraits& traits = sizing->traits();
};

INSTANTIATE_TEST_SUITE_P(On, Planner, testing::Values("cpu", "gpu"),
                         [](const auto& test) { return test.param; });

TEST_P(Planner, KnowsPublishedSizesAndFitsExactlyAtItsFloor) {
  const std::tuple<const char*, int64_t, int64_t> models[] = {
      {kQwen, 7'615'616'512, 57'344},
      {kMistral, 7'241'732'096, 131'072},
      {"Llama-3.1-8B-Instruct", 8'030'261'248, 131'072},
      {"Llama-3.2-1B-Instruct", 1'235'814'400, 32'768},
      {"Qwen3-0.6B", 596'049'920, 114'688},
      {"Qwen3.5-9B", 8'953'803'264 + 456'010'480, 32'768},
      {"Qwen2.5-VL-7B-Instruct", 8'292'166'656, 57'344},
      {"Qwen3-VL-8B-Instruct", 8'767'123'696, 147'456},
      {"SmolVLM-256M-Instruct", 256'484'928, 23'040},
      {"Qwen3-8B", 8'190'735'360, 147'456},
      {"SmolLM2-135M-Instruct", 134'515'008, 23'040}};
  for (const auto& [name, parameters, kv_bytes_per_token] : models) {
    SCOPED_TRACE(name);
    const Plan smallest = plan(name, kMiB);
    EXPECT_EQ(smallest.kv_bytes_per_token, kv_bytes_per_token);
    const int64_t weights_bytes = smallest.weights_bytes + smallest.host_weights_bytes;
    EXPECT_GE(weights_bytes, 2 * parameters);
    EXPECT_LE(weights_bytes, 2 * parameters + 5 * kMiB);
    EXPECT_EQ(smallest.max_model_len, 8192);
    EXPECT_TRUE(plan(name, smallest.device.floor_bytes).fits);
    const Plan refused = plan(name, smallest.device.floor_bytes - 1);
    EXPECT_FALSE(refused.fits);
    EXPECT_THAT(refused.refusal, HasSubstr(format_byte_size(smallest.device.floor_bytes)));
  }
}

TEST_P(Planner, TakesSmallerStepsBeforeAShorterContext) {
  EXPECT_THAT(plan(kQwen, kPlentyBytes).decisions, IsEmpty());
  const int64_t limit_bytes = floor_bytes(kQwen, 32768);
  const Plan tight = plan(kQwen, limit_bytes);
  EXPECT_EQ(tight.max_model_len, 32768);
  EXPECT_LT(tight.max_num_batched_tokens, traits.default_step_rows);
  EXPECT_THAT(tight.decisions, testing::ElementsAre(HasSubstr("Steps take at most")));
  EXPECT_THAT(tight.warnings, Contains(HasSubstr("only 1 of the longest")));

  const Plan shortened = plan(kQwen, limit_bytes - 1 - movable_table_bytes());
  EXPECT_TRUE(shortened.fits);
  EXPECT_LT(shortened.max_model_len, 32768);
  EXPECT_THAT(shortened.decisions, Contains(HasSubstr("The context is")));
}

TEST_P(Planner, NeverChangesWhatWasSet) {
  const int64_t limit_bytes = floor_bytes(kQwen, 32768) - 1 - movable_table_bytes();
  for (const FitOptions& options :
       {FitOptions{.adapt = false}, FitOptions{.max_model_len = 32768}}) {
    const Plan refused = plan(kQwen, limit_bytes, options);
    EXPECT_FALSE(refused.fits);
    EXPECT_EQ(refused.max_model_len, 32768);
    EXPECT_THAT(refused.refusal, HasSubstr("or pass --max-model-len"));
  }
  const Plan fitted = plan(kQwen, limit_bytes, {.max_num_batched_tokens = 3000, .max_num_seqs = 7});
  EXPECT_TRUE(fitted.fits);
  EXPECT_EQ(fitted.max_num_batched_tokens, 3000);
  EXPECT_EQ(fitted.max_num_seqs, 7);
  EXPECT_THAT(error_message([&] { plan(kQwen, kPlentyBytes, {.max_model_len = 32769}); }),
              HasSubstr("only 32768 positions"));
}

TEST_P(Planner, StaysBetweenFloorAndLimitAtEveryLimit) {
  for (const char* const name : {"Llama-3.2-1B-Instruct", kMistral, "Qwen3.5-0.8B"}) {
    const int64_t least_bytes = floor_bytes(name, 8192);
    int last_context = 8192;
    for (int64_t spare_bytes = 0; spare_bytes < 100 * kGiB; spare_bytes += spare_bytes / 2 + kMiB) {
      SCOPED_TRACE(fmt::format("{} with {} bytes to spare", name, spare_bytes));
      const Plan fitted = plan(name, least_bytes + spare_bytes);
      ASSERT_TRUE(fitted.fits);
      EXPECT_LE(fitted.device.floor_bytes, fitted.device.peak_bytes);
      EXPECT_LE(fitted.device.peak_bytes, least_bytes + spare_bytes);
      EXPECT_GE(fitted.max_model_len, last_context);
      last_context = fitted.max_model_len;
      EXPECT_GE(fitted.kv_capacity_tokens, name == kMistral ? 4096 : fitted.max_model_len);
    }
  }
}

TEST_P(Planner, CountsARecurrentStateForEachRequest) {
  constexpr int64_t kStateBytes = 50 * kMiB;  // 51,511,296, in whole mappings
  constexpr int64_t kRequestBytes = kStateBytes + int64_t{1024} * 32'768;
  const FitOptions options{.max_model_len = 1024, .max_num_batched_tokens = 64};
  const PoolPlan least = plan("Qwen3.5-9B", kPlentyBytes, options).device;
  EXPECT_EQ(
      std::ranges::find(least.lines, Account::kRecurrentState, &PlanLine::account)->floor_bytes,
      kStateBytes);
  for (const int requests : {1, 2, 5}) {
    const int64_t limit_bytes = least.floor_bytes + requests * kRequestBytes - 8 * kMiB;
    EXPECT_EQ(plan("Qwen3.5-9B", limit_bytes, options).concurrent_longest_requests, requests);
  }
}

TEST_P(Planner, AWindowBoundsTheCacheOfTheFloor) {
  const std::vector<PlanLine> lines = plan(kMistral, kPlentyBytes).device.lines;
  const int64_t cache_bytes =
      std::ranges::find(lines, Account::kKvCache, &PlanLine::account)->floor_bytes;
  constexpr int64_t kWindowBytes = int64_t{4096} * 131'072;
  EXPECT_GE(cache_bytes, kWindowBytes);
  EXPECT_LE(cache_bytes, kWindowBytes + 2 * traits.slab_bytes);
}

}  // namespace
}  // namespace plimsoll
