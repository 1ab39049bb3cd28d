#include <gmock/gmock.h>

#include "base/byte_size.h"
#include "device/cpu/cpu_device.h"
#include "device/gpu.h"
#include "plan/planner.h"
#include "support/error_message.h"

namespace plimsoll {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int64_t kPlentyBytes = 1024 * kGiB;

// "int4 fp8_e4m3 table layers": what a plan has changed, but for the context.
std::string changes_of(const PlanSummary& plan) {
  if (!plan.fits) return "refused";
  return fmt::format("{} {}{}{}", plan.quantization.value_or("bf16"), plan.kv_cache_dtype,
                     plan.host_weights_bytes - plan.host_layer_bytes > 4 * kMiB ? " table" : "",
                     plan.host_layer_bytes > 0 ? " layers" : "");
}

class Fitting : public testing::Test {
 protected:
  void choose(const std::string& name, bool has_tower = false) {
    model = make_model(
        Config::read(PLIMSOLL_CONFIGS "/" + name + ".json").with_flag(kTextOnlyFlag, !has_tower));
  }
  Plan plan(int64_t limit_bytes, const FitOptions& options = {.max_model_len = 8192}) const {
    const DeviceTraits& traits = sizing->traits();
    const Surroundings around{.device_limit_bytes = limit_bytes,
                              .host_limit_bytes = traits.is_host ? limit_bytes : host_limit_bytes,
                              .context_bytes = traits.context_bytes,
                              .program_bytes = 40 * kMiB};
    return fit_model({"the model", model, *sizing, options, around}).plan;
  }
  // The least limit at which a model fits with these two, and with no layer on the host.
  int64_t threshold_bytes(const char* quantization, CacheFormat format, int context = 8192) const {
    return plan(kMiB, {.max_model_len = context,
                       .quantization = quantization,
                       .kv_cache_format = format,
                       .host_layer_bytes = 0})
        .floor_bytes;
  }

  void SetUp() override { choose("Qwen3.5-9B"); }

  std::shared_ptr<const Model> model;
  std::unique_ptr<Sizing> sizing = make_gpu_sizing(known_gpu_card("H100"));
  int64_t host_limit_bytes = kPlentyBytes;
};

TEST_F(Fitting, TakesEachStepAtItsThreshold) {
  using enum CacheFormat;
  const std::tuple<int64_t, const char*, const char*> thresholds[] = {
      {plan(kPlentyBytes).floor_bytes, "bf16 bfloat16", "bf16 bfloat16 table"},
      {threshold_bytes("none", kBf16), "bf16 bfloat16 table", "int8 bfloat16"},
      {threshold_bytes("int8", kBf16), "int8 bfloat16 table", "int8 fp8_e4m3 table"},
      {threshold_bytes("int8", kFp8), "int8 fp8_e4m3 table", "int4 bfloat16"},
      {threshold_bytes("int4", kBf16), "int4 bfloat16 table", "int4 fp8_e4m3 table"},
      {threshold_bytes("int4", kFp8), "int4 fp8_e4m3 table", "int4 fp8_e4m3 table layers"},
      {plan(kMiB).floor_bytes, "int4 fp8_e4m3 table layers", "refused"}};
  for (const auto& [limit_bytes, at, below] : thresholds) {
    EXPECT_EQ(changes_of(plan(limit_bytes)), at);
    EXPECT_EQ(changes_of(plan(limit_bytes - 1)), below);
  }
}

TEST_F(Fitting, ShortensTheContextBeforeQuantisingAndLengthensItAfter) {
  const int64_t limit_bytes = threshold_bytes("none", CacheFormat::kBf16);
  const Plan shortened = plan(limit_bytes, {});
  EXPECT_EQ(changes_of(shortened), "bf16 bfloat16 table");
  EXPECT_EQ(shortened.max_model_len, 8192);

  const Plan quantised = plan(limit_bytes - 1, {});
  EXPECT_EQ(quantised.quantization, "int8");
  EXPECT_GT(quantised.max_model_len, 200'000);

  choose("Qwen2.5-7B-Instruct");
  const Plan whole = plan(threshold_bytes("none", CacheFormat::kBf16) - 1, {});
  EXPECT_EQ(whole.max_model_len, 32768);
  EXPECT_THAT(whole.compromises, ElementsAre(HasSubstr("8 bits (int8)")));
}

TEST_F(Fitting, KeepsTheWeightsWhereANarrowCacheIsEnough) {
  choose("Llama-3.2-1B-Instruct");  // whose longest request has more cache than weights
  const int64_t limit_bytes = threshold_bytes("int8", CacheFormat::kBf16, 131072) - 1;
  EXPECT_EQ(changes_of(plan(limit_bytes, {.max_model_len = 131072})), "bf16 fp8_e4m3");
}

TEST_F(Fitting, NarrowsTheCacheOfBiasedKeysOnlyWhenToldAndThenWarns) {
  const FitOptions told{.max_model_len = 8192, .kv_cache_format = CacheFormat::kFp8};
  EXPECT_THAT(plan(kPlentyBytes, told).warnings, IsEmpty());
  choose("Qwen2.5-7B-Instruct");
  EXPECT_THAT(changes_of(plan(threshold_bytes("int8", CacheFormat::kBf16) - 1)),
              HasSubstr("int4 bfloat16"));
  const Plan narrow = plan(kPlentyBytes, told);
  EXPECT_THAT(narrow.warnings, ElementsAre(HasSubstr("answers may be nonsense")));
  EXPECT_THAT(narrow.alternatives, Contains(static_cast<const PlanSummary&>(narrow)));
}

TEST_F(Fitting, MoreMemoryNeverGivesFewerBitsOrMoreLayersOnTheHost) {
  for (const bool is_cpu : {false, true}) {
    if (is_cpu) sizing = make_cpu_sizing({.thread_count = 4});
    int last_bits = 0;
    int64_t last_host_bytes = kPlentyBytes;
    for (int64_t bytes = plan(kMiB, {}).floor_bytes; bytes < 30 * kGiB; bytes += bytes / 16) {
      SCOPED_TRACE(fmt::format("{} on {}", bytes, sizing->traits().name));
      const Plan fitted = plan(bytes, {});
      ASSERT_TRUE(fitted.fits);
      EXPECT_LE(fitted.floor_bytes, fitted.device.peak_bytes);
      EXPECT_LE(fitted.device.peak_bytes, bytes);
      EXPECT_GE(fitted.max_model_len, 8192);
      EXPECT_GE(fitted.kv_capacity_tokens, fitted.max_model_len);
      const int bits = !fitted.quantization ? 16 : fitted.quantization->back() - '0';
      EXPECT_GE(bits, std::exchange(last_bits, bits));
      EXPECT_LE(fitted.host_layer_bytes, std::exchange(last_host_bytes, fitted.host_layer_bytes));
      if (is_cpu) {
        EXPECT_EQ(fitted.host_weights_bytes, 0);
      }
    }
  }
}

TEST_F(Fitting, MovesFewLayersAndTheHeadLast) {
  const Plan some = plan(4 * kGiB);
  EXPECT_LE(4 * kGiB - some.floor_bytes, 192 * kMiB);
  EXPECT_THAT(some.compromises.back(), HasSubstr("of the layers is in host memory"));
  EXPECT_EQ(std::ranges::find(some.host.value().lines, Account::kWeights, &PlanLine::account)
                ->floor_bytes,
            some.host_weights_bytes);
  EXPECT_THAT(plan(kGiB).compromises.back(), HasSubstr("and the head"));
}

TEST_F(Fitting, KeepsWithinTheHostsLimit) {
  host_limit_bytes = kGiB;
  EXPECT_EQ(changes_of(plan(16 * kGiB)), "int8 bfloat16");
  host_limit_bytes = 3 * kGiB - 256 * kMiB;  // for more layers, but not for the table too
  const Plan tight = plan(4 * kGiB);
  EXPECT_EQ(changes_of(tight), "int4 fp8_e4m3 layers");
  EXPECT_LE(tight.host.value().peak_bytes, host_limit_bytes);

  host_limit_bytes = kGiB;
  const Plan refused = plan(4 * kGiB);
  EXPECT_THAT(refused.refusal, AllOf(HasSubstr("does not fit on the host"),
                                     HasSubstr("fits the GPU only with 4-bit weights")));
  host_limit_bytes = refused.host.value().floor_bytes;
  EXPECT_TRUE(plan(4 * kGiB).fits);
}

TEST_F(Fitting, AVisionTowerMovesAndImagesShrinkBeforeAnyWeightLosesBits) {
  choose("Qwen3.5-9B", true);
  const auto has_tower_on_host = Contains(HasSubstr("The vision tower ("));
  const Plan roomy = plan(kPlentyBytes);
  EXPECT_EQ(roomy.max_image_tokens, 8192);
  EXPECT_THAT(roomy.decisions, IsEmpty());
  EXPECT_EQ(plan(roomy.floor_bytes).max_image_tokens, 8192);

  const int64_t least_bytes = threshold_bytes("none", CacheFormat::kBf16);
  const Plan tight = plan(least_bytes);
  EXPECT_EQ(tight.quantization, std::nullopt);
  EXPECT_EQ(tight.max_image_tokens, 1280);
  EXPECT_THAT(tight.decisions, has_tower_on_host);
  EXPECT_THAT(tight.decisions, Contains(HasSubstr("at most 1280 tokens instead of 8192")));
  EXPECT_EQ(plan(least_bytes - 1).quantization, "int8");

  const Plan set =
      plan(least_bytes, {.max_model_len = 8192, .images = {.max_pixels = 4096 * 1024}});
  EXPECT_EQ(set.max_image_tokens, 4096);
  EXPECT_EQ(set.quantization, "int8");
  EXPECT_FALSE(plan(roomy.floor_bytes - 1, {.adapt = false, .max_model_len = 8192}).fits);
}

TEST_F(Fitting, AVisionModelFitsSmallCardsAndSmallHosts) {
  choose("Qwen3.5-9B", true);
  const Plan half = plan(29 * kGiB / 2);
  EXPECT_EQ(half.quantization, "int8");
  EXPECT_GE(half.concurrent_longest_requests, 4);
  const Plan quarter = plan(15 * kGiB / 2);
  EXPECT_EQ(quarter.quantization, "int4");
  EXPECT_EQ(quarter.host_layer_bytes, 0);
  EXPECT_GE(quarter.concurrent_longest_requests, 4);
  EXPECT_TRUE(plan(4 * kGiB).fits);

  host_limit_bytes = kGiB;  // too little for the tower
  EXPECT_EQ(plan(16 * kGiB).host_weights_bytes, 0);
  EXPECT_TRUE(plan(16 * kGiB).fits);
}

TEST_F(Fitting, NeverChangesWhatWasSet) {
  const auto changes = [&](FitOptions options) {
    options.max_model_len = 8192;
    return changes_of(plan(4 * kGiB, options));
  };
  EXPECT_EQ(changes({.quantization = "none"}), "bf16 fp8_e4m3 table layers");
  EXPECT_EQ(changes({.quantization = "fp8"}), "fp8 fp8_e4m3 table layers");
  EXPECT_EQ(changes({.kv_cache_format = CacheFormat::kBf16}), "int4 bfloat16 table layers");
  EXPECT_EQ(changes({.host_layer_bytes = 0}), "refused");
  EXPECT_EQ(changes({.host_layer_bytes = 100 * kMiB}), "refused");

  const Plan asked = plan(
      kPlentyBytes,
      {.quantization = "int4", .kv_cache_format = CacheFormat::kFp8, .host_layer_bytes = kGiB});
  EXPECT_EQ(changes_of(asked), "int4 fp8_e4m3 layers");
  EXPECT_THAT(asked.host_layer_bytes, AllOf(testing::Le(kGiB), testing::Ge(kGiB - 20 * kMiB)));
  EXPECT_THAT(asked.decisions, Contains(HasSubstr("4 bits")));
  EXPECT_THAT(asked.compromises, IsEmpty());
}

TEST_F(Fitting, OffRefusesAndSaysWhatAutoWouldDo) {
  const Plan refused = plan(7 * kGiB, {.adapt = false, .max_model_len = 8192});
  EXPECT_EQ(refused.floor_bytes, plan(kPlentyBytes).floor_bytes);
  EXPECT_THAT(refused.refusal,
              AllOf(HasSubstr(format_byte_size(refused.floor_bytes)),
                    HasSubstr("--fit auto would make it fit, with 4-bit weights")));
  EXPECT_FALSE(plan(refused.floor_bytes - 1, {.adapt = false, .max_model_len = 8192}).fits);
}

TEST_F(Fitting, ARefusalNamesTheSettingThatIsInTheWay) {
  EXPECT_THAT(plan(4 * kGiB, {.host_layer_bytes = 100 * kMiB}).refusal,
              HasSubstr("leaving out --cpu-offload-gb would make it fit, with a context of"));
  host_limit_bytes = kGiB;
  EXPECT_THAT(plan(kPlentyBytes, {.host_layer_bytes = 2 * kGiB}).refusal,
              HasSubstr("leaving out --cpu-offload-gb would make it fit\n"));
  EXPECT_THAT(plan(12 * kGiB, {.max_model_len = 8192, .quantization = "none"}).refusal,
              HasSubstr("leaving out --quantization would make it fit, with 8-bit weights"));
  EXPECT_THAT(plan(kMiB, {.quantization = "none"}).refusal, testing::Not(HasSubstr("leaving")));
}

TEST_F(Fitting, DoesNotQuantiseAPublishedCheckpointAgain) {
  const Config awq = Config::parse(
      R"({"quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128,
          "version": "gemm", "zero_point": true}})",
      "overrides");
  model = make_model(Config::read(PLIMSOLL_CONFIGS "/Qwen2.5-7B-Instruct.json").overridden_by(awq));
  const Plan whole = plan(kPlentyBytes, {.quantization = "awq_marlin"});
  const Plan tight = plan(3 * kGiB);
  EXPECT_EQ(changes_of(tight), "awq bfloat16 table layers");
  EXPECT_LE(std::abs(tight.weights_bytes + tight.host_weights_bytes - whole.weights_bytes),
            2 * kMiB);
  EXPECT_EQ(tight.alternatives.size(), 1);
  EXPECT_THAT(error_message([&] { plan(kPlentyBytes, {.quantization = "int4"}); }),
              HasSubstr("already quantised with awq"));
}

TEST_F(Fitting, EachAlternativeIsThePlanOfItsFlags) {
  const Plan fitted = plan(9 * kGiB, {});
  ASSERT_EQ(fitted.alternatives.size(), 6);
  for (const PlanSummary& other : fitted.alternatives) {
    const FitOptions flags{.quantization = other.quantization.value_or("none"),
                           .kv_cache_format = parse_kv_cache_dtype(other.kv_cache_dtype)};
    EXPECT_TRUE(other == (fitted.fits_with_formats_of(other) ? fitted : plan(9 * kGiB, flags)))
        << changes_of(other);
  }
  EXPECT_THAT(fitted.alternatives, Contains(static_cast<const PlanSummary&>(fitted)));
}

}  // namespace
}  // namespace plimsoll
