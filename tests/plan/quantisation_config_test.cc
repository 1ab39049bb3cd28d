#include <gmock/gmock.h>

#include "checkpoint/model_source.h"
#include "models/model.h"
#include "plan/tiny_config.h"
#include "support/error_message.h"
#include "support/temp_folder.h"

namespace plimsoll {
namespace {

using testing::HasSubstr;

constexpr std::string_view kAwq = R"("quant_method": "awq", "bits": 4, "group_size": 128)";
constexpr std::string_view kGptq = R"("quant_method": "gptq", "bits": 4, "group_size": 128)";
constexpr std::string_view kFp8 = R"("quant_method": "fp8", "weight_block_size": [128, 128])";

std::string join(std::string_view fields, std::string_view more) {
  return fmt::format("{}, {}", fields, more);
}

// One group for every Linear. `weights` overrides W4A16's, and `group` adds to the group.
std::string compressed(std::string_view weights, std::string_view group = R"("x": 0)") {
  return fmt::format(R"("quant_method": "compressed-tensors", "format": "pack-quantized",
      "ignore": ["lm_head"], "sparsity_config": {{}}, "transform_config": {{}},
      "config_groups": {{"g": {{"targets": ["Linear"], "input_activations": null, {},
        "weights": {{"num_bits": 4, "type": "int", "symmetric": true, "strategy": "group",
                     "group_size": 128, {}}}}}}})",
                     group, weights);
}

Config config_with(std::string_view settings) {
  return tiny_config(fmt::format(R"("rope_theta": 1e4, "quantization_config": {{{}}})", settings));
}

// Of the table, the first layer's qkv, o, gate and up, and down, then the head. "4/128r" has 4 bits
// in groups of 128, and is reordered.
std::string formats_of(const Config& config) {
  const std::unique_ptr<Model> model = make_model(config);
  std::string text;
  for (const TensorSpec& tensor : model->spec().tensors) {
    if (tensor.use == TensorUse::kVector) continue;
    if (tensor.sources[0].name.starts_with("model.layers.1")) continue;
    EXPECT_EQ(tensor.is_repacked, is_coded(tensor.format));
    text += text.empty() ? "" : " ";
    text += !is_coded(tensor.format) ? "-"
            : tensor.format == WeightFormat::kFp8Group128
                ? "fp8"
                : fmt::format("{}/{}", code_bits(tensor.format), group_columns(tensor.format));
    text += tensor.is_reordered ? "r" : "";
  }
  return text;
}

TEST(QuantisationConfig, GivesEachMatrixItsFormat) {
  const std::pair<std::string, const char*> cases[] = {
      {join(kAwq, R"("modules_to_not_convert": null, "version": "GEMM", "zero_point": true)"),
       "- 4/128 4/128 4/128 4/128 -"},
      {join(kAwq, R"("zero_point": false)"), "- 4/128 4/128 4/128 4/128 -"},
      {join(kAwq, R"("group_size": 64, "modules_to_not_convert": ["self_attn", "mlp.gate"])"),
       "- - - 4/32 4/32 -"},
      {join(kAwq, R"("modules_to_not_convert": ["model.layers.0."])"), "- - - - - -"},
      {join(kAwq, R"("modules_to_not_convert": ["k_proj", "*down_proj"])"), "- - 4/128 4/128 - -"},
      {join(kGptq, R"("desc_act": true, "bits": 8, "group_size": 32, "lm_head": true)"),
       "- 8/32r 8/32r 8/32r 8/32r 8/32r"},
      {join(kGptq, R"("desc_act": true, "static_groups": true)"), "- 4/128 4/128 4/128 4/128 -"},
      {join(kGptq, R"("desc_act": true, "group_size": -1)"), "- 4/128 4/128 4/128 4/128 -"},
      {join(kGptq, R"("dynamic": {"lm_head": {}, "model.embed_tokens": {}, "-:.*attn.*": {}})"),
       "- - - 4/128 4/128 -"},
      {join(kGptq,
            R"("dynamic": {"+:.*v_proj": {"bits": 8}, ".*\\.0\\..*up": {"group_size": 32}})"),
       "- 8/128 4/128 4/32 4/128 -"},
      {join(kGptq, R"("modules_in_block_to_quantize": [["self_attn.o_proj"], ["mlp.down_proj"]])"),
       "- - 4/128 - 4/128 -"},
      {join(kFp8, R"("ignored_layers": ["model.layers.0.self_attn.o_proj"])"), "- fp8 - fp8 fp8 -"},
      {R"("quant_method": "fp8", "activation_scheme": "static")", "- fp8 fp8 fp8 fp8 -"},
      {compressed(R"("actorder": "static")"), "- 4/128 4/128 4/128 4/128 -"},
      {compressed(R"("actorder": "group", "num_bits": 8)"), "- 8/128r 8/128r 8/128r 8/128r -"},
      {join(compressed(R"("actorder": true)"), R"("ignore": ["re:.*mlp\\.", "re:attn"])"),
       "- 4/128r 4/128r - - 4/128r"},
      {compressed(R"("strategy": "channel")", R"("targets": ["re:.*o_proj$", "Embedding"])"),
       "4/128 - 4/128 - - -"},
      {compressed(R"("type": "float", "num_bits": 8, "strategy": "channel")",
                  R"("format": "float-quantized", "input_activations": {"num_bits": 8})"),
       "- fp8 fp8 fp8 fp8 -"}};
  for (const auto& [settings, formats] : cases) {
    EXPECT_EQ(formats_of(config_with(settings)), formats) << settings;
  }
}

TEST(QuantisationConfig, RefusesTheRestByName) {
  const std::pair<std::string, const char*> cases[] = {
      {R"("quant_method": "bitsandbytes")", "quant_method is 'bitsandbytes'"},
      {R"("load_in_4bit": true)", "quant_method is 'bitsandbytes'"},
      {R"("quant_method": "mxfp4")", "quant_method is 'mxfp4'"},
      {R"("quant_method": "modelopt")", "quant_method is 'modelopt'"},
      {R"("bits": 4, "group_size": 64)", "quant_method is missing"},
      {join(kAwq, R"("version": "GEMV")"), "version is 'gemv'"},
      {join(kAwq, R"("backend": "llm-awq")"), "backend is 'llm-awq'"},
      {join(kAwq, R"("bits": 8)"), "bits is 8"},
      {join(kGptq, R"("bits": 3)"), "bits is 3"},
      {join(kGptq, R"("dynamic": {".*up": {"bits": 2}})"), "dynamic..*up.bits is 2"},
      {join(kGptq, R"("dynamic": {"-:(": {}})"), "dynamic holds '(', which is no regular"},
      {join(kGptq, R"("group_size": 16)"), "group_size has groups of 16"},
      {join(kGptq, R"("group_size": 0)"), "group_size has groups of 0"},
      {join(kGptq, R"("checkpoint_format": "marlin")"), "checkpoint_format is 'marlin'"},
      {join(kGptq, R"("pack_dtype": "int16")"), "pack_dtype is 'int16'"},
      {join(kGptq, R"("adapter": {"rank": 32})"), "adapter adds"},
      {join(kFp8, R"("fmt": "e5m2")"), "fmt is 'e5m2'"},
      {join(kFp8, R"("weight_block_size": [1, 32])"), "weight_block_size has groups of 32"},
      {join(kFp8, R"("weight_block_size": [128])"), "weight_block_size must be two"},
      {compressed(R"("type": "float")", R"("format": "nvfp4-pack-quantized")"),
       "config_groups.g.format is 'nvfp4-pack-quantized'"},
      {compressed(R"("num_bits": 8)", R"("input_activations": {"num_bits": 8})"),
       "config_groups.g.input_activations asks for W8A8"},
      {compressed(R"("num_bits": 2)"), "config_groups.g.weights.num_bits is 2"},
      {compressed(R"("strategy": "tensor_group")"), "config_groups.g.weights.strategy is 'tensor_"},
      {join(compressed(R"("x": 0)"), R"("format": "marlin-24")"), "format is 'marlin-24'"},
      {join(compressed(R"("x": 0)"), R"("sparsity_config": {"format": "sparse-24-bitmask"})"),
       "sparsity_config.format is 'sparse-24-bitmask'"},
      {join(compressed(R"("x": 0)"), R"("transform_config": {"config_groups": {}})"),
       "transform_config asks for transforms"},
      {R"("quant_method": "compressed-tensors")", "config_groups covers no weights"}};
  for (const auto& row : cases) {
    EXPECT_THAT(error_message([&] { make_model(config_with(row.first)); }),
                HasSubstr(fmt::format("config.json: quantization_config.{}", row.second)));
  }
}

TEST(QuantisationConfig, ComesFromAnOlderFileWhereConfigJsonHasNone) {
  const TempFolder folder;
  folder.write("config.json", "{}");
  EXPECT_FALSE(read_quantisation(read_model_config(folder.path(), {})));
  folder.write("quant_config.json", R"({"w_bit": 4, "q_group_size": 64, "version": "GEMM"})");
  EXPECT_EQ(formats_of(with_older_settings(tiny_config(), folder.path())),
            "- 4/32 4/32 4/32 4/32 -");
  folder.write("quantize_config.json", R"({"bits": 8, "group_size": -1, "desc_act": true})");
  EXPECT_EQ(read_quantisation(read_model_config(folder.path(), {})).value().method, "gptq");
  EXPECT_EQ(formats_of(with_older_settings(config_with(kFp8), folder.path())),
            "- fp8 fp8 fp8 fp8 -");
}

TEST(QuantizationFlag, MustAgreeWithTheCheckpoint) {
  const auto refusal = [](std::string_view flag, const Config& config) {
    return error_message([&] { check_quantization_flag(flag, read_quantisation(config)); });
  };
  const std::string none = error_message([] {});
  EXPECT_EQ(refusal("awq_marlin", config_with(kAwq)), none);
  EXPECT_EQ(refusal("gptq_marlin", config_with(kGptq)), none);
  EXPECT_EQ(refusal("fp8", config_with(kFp8)), none);
  EXPECT_EQ(refusal("fp8", tiny_config()), none);
  EXPECT_EQ(refusal("int4", tiny_config()), none);
  EXPECT_THAT(refusal("gptq", config_with(kAwq)),
              HasSubstr("is gptq, but the checkpoint is already quantised with awq"));
  EXPECT_THAT(refusal("int8", config_with(kFp8)), HasSubstr("already quantised with fp8"));
  EXPECT_THAT(refusal("awq_marlin", tiny_config()),
              HasSubstr("is awq_marlin, but the checkpoint is not quantised"));
}

}  // namespace
}  // namespace plimsoll
