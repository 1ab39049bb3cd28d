#include "models/precision.h"

#include <gmock/gmock.h>

#include "models/model.h"

namespace plimsoll {
namespace {

using enum WeightFormat;

ModelSpec spec_of(const std::string& name, Precision precision) {
  ModelSpec spec = make_model(Config::read(PLIMSOLL_CONFIGS "/" + name + ".json"))->spec();
  set_precision(spec, precision);
  return spec;
}

TensorSpec& tensor_named(ModelSpec& spec, const std::string& ending) {
  for (TensorSpec& tensor : spec.tensors) {
    if (!tensor.sources.empty() && tensor.sources[0].name.ends_with(ending + ".weight"))
      return tensor;
  }
  throw std::runtime_error("no tensor's name ends with " + ending);
}

TEST(Precision, Int4SpendsItsFiveBitsAndNoMore) {
  for (const char* name : {"SmolLM2-135M-Instruct", "Llama-3.2-1B-Instruct", "Qwen2.5-7B-Instruct",
                           "Qwen3-0.6B", "Qwen3.5-0.8B", "Qwen3.5-9B"}) {
    EXPECT_THAT(bits_per_weight(spec_of(name, Precision::kInt4)),
                testing::AllOf(testing::Gt(4.98), testing::Le(5)))
        << name;
  }
}

TEST(Precision, Int4WidensTheHeadWhereItFitsAndThenTheEdgeLayers) {
  ModelSpec large = spec_of("Qwen3.5-9B", Precision::kInt4);
  EXPECT_EQ(tensor_named(large, "lm_head").format, kInt8Group128);

  ModelSpec dense = spec_of("Qwen2.5-7B-Instruct", Precision::kInt4);
  for (const char* name : {"lm_head", ".0.self_attn.q_proj", ".27.mlp.down_proj"}) {
    EXPECT_EQ(tensor_named(dense, name).format, kInt8Group128) << name;
  }
  for (const char* name : {".14.self_attn.o_proj", ".14.mlp.gate_proj", ".14.mlp.down_proj"}) {
    EXPECT_EQ(tensor_named(dense, name).format, kInt4Compact) << name;
  }

  // A fifth of this model is its head.
  ModelSpec small = spec_of("SmolLM2-135M-Instruct", Precision::kInt4);
  EXPECT_EQ(tensor_named(small, "embed_tokens").format, kInt4Compact);
  EXPECT_EQ(tensor_named(small, ".2.mlp.down_proj").format, kInt8Group128);
}

TEST(Precision, EightBitsReplaceAnEarlierChoiceAndCountTheirScales) {
  ModelSpec spec = spec_of("Qwen2.5-7B-Instruct", Precision::kInt4);
  set_precision(spec, Precision::kFp8);
  EXPECT_EQ(tensor_named(spec, ".0.self_attn.q_proj").format, kFp8Group128);
  EXPECT_EQ(tensor_named(spec, "lm_head").format, kInt8Group128);
  EXPECT_EQ(bits_per_weight(spec), 8 + 32.0 / 128);
  set_precision(spec, Precision::kInt8);
  EXPECT_EQ(tensor_named(spec, ".14.mlp.gate_proj").format, kInt8Group128);
  EXPECT_EQ(bits_per_weight(spec), 8 + 32.0 / 128);
}

TEST(Precision, VectorsGatesAndATableOnTheHostStayAsTheyAre) {
  ModelSpec spec = spec_of("Qwen3.5-9B", Precision::kInt4);
  EXPECT_EQ(tensor_named(spec, ".0.input_layernorm").format, kPlainBf16);
  EXPECT_EQ(tensor_named(spec, ".0.linear_attn.in_proj_b").format, kPackedBf16);
  TensorSpec& table = tensor_named(spec, "embed_tokens");
  EXPECT_EQ(table.format, kInt8Group128);
  table.placement = Placement::kHost;
  set_precision(spec, Precision::kInt4);
  EXPECT_EQ(table.format, kPackedBf16);
}

}  // namespace
}  // namespace plimsoll
