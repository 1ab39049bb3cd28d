#include <gmock/gmock.h>

#include "models/model.h"
#include "models/precision.h"
#include "plan/tiny_config.h"
#include "support/error_message.h"

namespace plimsoll {
namespace {

using enum WeightFormat;

constexpr std::string_view kQwen = R"("model_type": "qwen3_moe", "num_experts": 8)";
constexpr std::string_view kGlm = R"("model_type": "glm4_moe", "n_routed_experts": 8)";

ModelSpec tiny_spec(std::string_view family, std::string_view fields) {
  const std::string all = fmt::format(R"("rope_theta": 1e4, "num_hidden_layers": 4,
      "num_experts_per_tok": 2, "moe_intermediate_size": 128, {}, {})",
                                      family, fields);
  return make_model(tiny_config(all))->spec();
}

std::vector<int> layers_with_experts(const ModelSpec& model) {
  std::vector<int> layers;
  for (const TensorSpec& tensor : model.tensors) {
    if (tensor.use == TensorUse::kExpert && tensor.column_extent)
      layers.push_back(tensor.layer.value_or(-1));
  }
  return layers;
}

// Of the matrices whose first source has this in its name.
std::vector<WeightFormat> formats_of(const ModelSpec& model, std::string_view part) {
  std::vector<WeightFormat> formats;
  for (const TensorSpec& tensor : model.tensors) {
    if (tensor.use != TensorUse::kVector &&
        tensor.sources[0].name.find(part) != std::string::npos) {
      formats.push_back(tensor.format);
    }
  }
  return formats;
}

auto are_all(WeightFormat format) {
  return testing::AllOf(testing::Not(testing::IsEmpty()), testing::Each(format));
}

TEST(ExpertConfig, WhatCannotRunIsRefusedByName) {
  const std::tuple<std::string_view, const char*, const char*> cases[] = {
      {kQwen, R"("num_experts": 512)", "num_experts is 512, but at most 256"},
      {kQwen, R"("num_local_experts": 300)", "num_local_experts is 300"},
      {kQwen, R"("num_experts_per_tok": 9)", "num_experts_per_tok is 9, but at most 8"},
      {kQwen, R"("num_experts": 64, "num_experts_per_tok": 17)",
       "num_experts_per_tok is 17, but at most 16"},
      {kQwen, R"("moe_intermediate_size": 100)", "moe_intermediate_size is 100"},
      {kQwen, R"("moe_intermediate_size": 8388608)", "moe_intermediate_size is 8388608"},
      {kQwen, R"("decoder_sparse_step": 0)", "decoder_sparse_step must be"},
      {kGlm, R"("n_group": 2)", "n_group is 2"},
      {kGlm, R"("scoring_func": "softmax")", "scoring_func must be sigmoid"},
      {kGlm, R"("n_shared_experts": -1)", "n_shared_experts is -1"},
      {kGlm, R"("first_k_dense_replace": -1)", "first_k_dense_replace is -1"},
      {kGlm, R"("routed_scaling_factor": 1e300)", "routed_scaling_factor must be finite"}};
  for (const auto& row : cases) {
    EXPECT_THAT(error_message([&] { tiny_spec(std::get<0>(row), std::get<1>(row)); }),
                testing::HasSubstr(fmt::format("config.json: {}", std::get<2>(row))));
  }
}

TEST(ExpertConfig, SaysWhichLayersHaveExperts) {
  using testing::ElementsAre;
  EXPECT_THAT(layers_with_experts(tiny_spec(kQwen, R"("mlp_only_layers": [0, 2])")),
              ElementsAre(1, 3));
  EXPECT_THAT(layers_with_experts(tiny_spec(kQwen, R"("decoder_sparse_step": 3)")), ElementsAre(2));
  EXPECT_THAT(layers_with_experts(tiny_spec(kGlm, R"("first_k_dense_replace": 0)")),
              ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(layers_with_experts(tiny_spec(kGlm, R"("first_k_dense_replace": 3)")),
              ElementsAre(3));
}

TEST(ExpertConfig, PublishedModelsHaveTheirPublishersCounts) {
  for (const auto& [name, published] :
       {std::pair{"Qwen3-30B-A3B", 30'532'122'624}, {"GLM-4.5V", 107'710'933'120}}) {
    const auto model = make_model(Config::read(fmt::format(PLIMSOLL_CONFIGS "/{}.json", name)));
    int64_t count = 0;
    for (const TensorSpec& tensor : model->spec().tensors)
      count += int64_t{tensor.rows()} * tensor.columns;
    EXPECT_EQ(count, published) << name;
  }
}

TEST(ExpertPrecision, ExpertsAreQuantisedAndRoutersAreNot) {
  ModelSpec spec = make_model(Config::read(PLIMSOLL_CONFIGS "/GLM-4.5V.json"))->spec();
  set_precision(spec, Precision::kFp8);
  EXPECT_THAT(formats_of(spec, ".experts."), are_all(kFp8Group128));
  set_precision(spec, Precision::kInt4);
  EXPECT_THAT(bits_per_weight(spec), testing::AllOf(testing::Gt(4.98), testing::Le(5)));
  EXPECT_THAT(formats_of(spec, ".mlp.gate."), are_all(kPackedBf16));
  EXPECT_THAT(formats_of(spec, ".20.mlp.experts."), are_all(kInt4Compact));
  // What every token passes is small, and so is the first to get 8 bits.
  for (const char* part : {"lm_head", ".self_attn.", ".shared_experts.", ".45.mlp.experts."}) {
    EXPECT_THAT(formats_of(spec, part), are_all(kInt8Group128)) << part;
  }
}

TEST(ExpertPrecision, PublishedExpertsKeepTheirCodesUnlessTheyAreReordered) {
  for (const bool is_reordered : {false, true}) {
    const ModelSpec spec = tiny_spec(kGlm, fmt::format(R"("quantization_config": {{
        "quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": {}}})",
                                                       is_reordered));
    EXPECT_THAT(formats_of(spec, ".experts."), are_all(is_reordered ? kPackedBf16 : kInt4Group128));
    EXPECT_THAT(formats_of(spec, ".shared_experts."), are_all(kInt4Group128));
    EXPECT_THAT(formats_of(spec, ".mlp.gate."), are_all(kPackedBf16));
  }
}

}  // namespace
}  // namespace plimsoll
