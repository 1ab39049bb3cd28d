#include <gmock/gmock.h>

#include "base/byte_size.h"
#include "device/cpu/cpu_device.h"
#include "device/gpu.h"
#include "plan/planner.h"
#include "plan/tiny_config.h"
#include "runner/weights.h"
#include "support/error_message.h"

namespace plimsoll {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::Not;

class Fp8Activations : public testing::Test {
 protected:
  void publish(std::string_view settings) {
    model = make_model(
        tiny_config(fmt::format(R"("rope_theta": 1e4, "quantization_config": {{{}}})", settings)));
  }
  Fit fit(int64_t limit_bytes = 64 * kGiB) const {
    const Surroundings around{.device_limit_bytes = limit_bytes, .host_limit_bytes = 64 * kGiB};
    return fit_model({"the model", model, *sizing, options, around});
  }
  std::string refusal() const {
    return error_message([&] { fit(); });
  }
  void expect_only_layers_round() const {
    const Fit fitted = fit();
    EXPECT_EQ(fitted.plan.quantization, "fp8");
    EXPECT_EQ(fitted.plan.activation_dtype, "fp8");
    EXPECT_THAT(fitted.plan.decisions, Contains(HasSubstr("rounded to 8 bits")));
    for (const TensorSpec& tensor : fitted.model->spec().tensors) {
      EXPECT_EQ(matrix_of(tensor).rounds_inputs, tensor.use == TensorUse::kLayer);
    }
  }

  std::shared_ptr<const Model> model = make_model(tiny_config());
  std::unique_ptr<Sizing> sizing = make_gpu_sizing(known_gpu_card("H100"));
  FitOptions options{.has_fp8_activations = true};
};

TEST_F(Fp8Activations, ImplyFp8WeightsAndAreNeverChosen) {
  expect_only_layers_round();
  for (const PlanSummary& other : fit().plan.alternatives) {
    EXPECT_EQ(other.activation_dtype, other.quantization == "fp8" ? "fp8" : "bfloat16");
  }
  const Plan miss = fit(kMiB).plan;
  EXPECT_EQ(miss.quantization, "fp8");
  EXPECT_EQ(miss.activation_dtype, "fp8");

  options = {.quantization = "fp8"};
  EXPECT_EQ(fit(kMiB).plan.activation_dtype, "bfloat16");
  const Fit fitted = fit();
  EXPECT_TRUE(std::ranges::none_of(fitted.model->spec().tensors, &TensorSpec::rounds_inputs));
}

TEST_F(Fp8Activations, AreRefusedWithOtherWeights) {
  for (const std::string name : {"none", "int8", "int4"}) {
    options.quantization = name;
    EXPECT_THAT(refusal(), HasSubstr("needs FP8 weights, but --quantization is " + name));
  }
  options.quantization.reset();
  publish(R"("quant_method": "awq", "bits": 4, "group_size": 64)");
  EXPECT_THAT(refusal(), HasSubstr("this awq checkpoint"));
}

TEST_F(Fp8Activations, TakePublishedWeightsUnlessTheyHaveBlockScales) {
  publish(R"("quant_method": "fp8")");
  expect_only_layers_round();
  publish(R"("quant_method": "fp8", "weight_block_size": [128, 128])");
  EXPECT_THAT(refusal(), AllOf(HasSubstr("down_proj.weight has block scales"),
                               HasSubstr("16-bit checkpoint")));
}

TEST_F(Fp8Activations, SayWhereTheyGainNothing) {
  const auto notice = Contains(HasSubstr("gains no speed"));
  EXPECT_THAT(fit().plan.warnings, Not(notice));
  sizing = make_gpu_sizing(known_gpu_card("A100"));
  EXPECT_THAT(fit().plan.warnings, notice);
  sizing = make_cpu_sizing({});
  EXPECT_THAT(fit().plan.warnings, notice);
}

}  // namespace
}  // namespace plimsoll
