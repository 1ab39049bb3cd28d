#include <gmock/gmock.h>

#include "models/model.h"
#include "models/rope.h"
#include "plan/tiny_config.h"
#include "support/error_message.h"

namespace plimsoll {
namespace {

TEST(ModelConfig, ErrorsNameTheField) {
  const std::pair<const char*, const char*> cases[] = {
      {R"("model_type": "bert")", "model_type is 'bert'"},
      {R"("architectures": ["LlamaForSequenceClassification"])", "architectures is"},
      {R"("quantization_config": {"quant_method": "hqq"})",
       "quantization_config.quant_method is 'hqq'"},
      {R"("hidden_size": null)", "hidden_size is missing"},
      {R"("vocab_size": -1)", "vocab_size must be"},
      {R"("hidden_act": "gelu")", "hidden_act is 'gelu'"},
      {R"("num_hidden_layers": 100000)", "num_hidden_layers is 100000"},
      {R"("num_key_value_heads": 3)", "num_key_value_heads is 3"},
      {R"("rope_theta": 0)", "rope_theta must be"},
      {R"("rms_norm_eps": -1)", "rms_norm_eps must be"},
      {R"("num_attention_heads": 131072, "num_key_value_heads": 131072, "head_dim": 128)",
       "num_attention_heads is 131072"},
      {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor must be 1"},
      {R"("rope_scaling": {"type": "dynamic", "factor": 2})", "rope_scaling.type is 'dynamic'"},
      {R"("rope_parameters": {"rope_type": "linear"})", "rope_parameters.factor is missing"},
      {R"("model_type": "qwen2", "use_sliding_window": true, "layer_types": ["full_attention"])",
       "layer_types lists 1"},
      {R"("model_type": "qwen3_5_text", "layer_types": ["full_attention"])", "layer_types lists 1"},
      {R"("model_type": "qwen3_5_text", "num_hidden_layers": 1, "layer_types": ["mamba"])",
       "layer_types holds 'mamba'"},
      {R"("model_type": "qwen3_5_text", "linear_num_key_heads": 5)", "linear_num_key_heads is 5"},
      {R"("model_type": "qwen3_5_text", "linear_value_head_dim": 1000000)",
       "linear_num_value_heads is 32"},
      {R"("model_type": "qwen3_5_text", "linear_conv_kernel_dim": 3)",
       "linear_conv_kernel_dim is 3"},
      {R"("model_type": "qwen3_5_text", "partial_rotary_factor": 2)",
       "partial_rotary_factor must be"},
      {R"("model_type": "qwen3_5_text", "rope_parameters": {"mrope_section": [16, 16]})",
       "rope_parameters.mrope_section must list"},
      {R"("model_type": "qwen3_5", "text_config": {})",
       "text_config.num_hidden_layers is missing"}};
  for (const auto& row : cases) {
    const Config config = tiny_config(fmt::format(R"("rope_theta": 1e4, {})", row.first));
    EXPECT_THAT(error_message([&] { make_model(config); }),
                testing::HasSubstr(fmt::format("config.json: {}", row.second)));
  }
}

TEST(ModelConfig, AnAbsentWindowIsTheDefaultAndANullOneIsNone) {
  const auto window_of = [](std::string_view field) {
    const Config config = tiny_config(fmt::format(
        R"("rope_theta": 1e4, "model_type": "mistral", "max_position_embeddings": 32768{})",
        field));
    return make_model(config)->spec().caches.at(0).shape.window_tokens;
  };
  EXPECT_EQ(window_of(""), 4096);
  EXPECT_EQ(window_of(R"(, "sliding_window": null)"), 0);
  EXPECT_EQ(window_of(R"(, "sliding_window": 40)"), 40);
}

TEST(ModelConfig, Qwen35HasAttentionInEveryFourthLayerUnlessTold) {
  const auto model = make_model(
      tiny_config(R"("rope_theta": 1e4, "model_type": "qwen3_5_text", "num_hidden_layers": 9)"));
  for (int layer = 0; layer < 9; ++layer) {
    EXPECT_EQ(model->spec().caches.at(layer).kind == CacheKind::kPaged, layer == 3 || layer == 7);
  }
}

TEST(ModelConfig, AQuarterOfAHeadTurnsAlongInterleavedAxes) {
  const Config text = *Config::read(PLIMSOLL_CONFIGS "/Qwen3.5-9B.json").section("text_config");
  RopeTable table = read_rope_table(text, 256, 1.0);
  interleave_rope_axes(text, {}, table);
  std::string axes;
  for (const RotaryPair& pair : table.pairs) axes += "thw"[pair.axis];
  EXPECT_EQ(axes, "thwthwthwthwthwthwthwthwthwthwth");
  EXPECT_FLOAT_EQ(table.pairs.at(16).radians_per_position, 3.16227766e-4F);
}

// The pairs' speeds, then the scale.
std::vector<float> rope_numbers(std::string_view fields) {
  const RopeTable table = read_rope_table(tiny_config(fields), 64);
  std::vector<float> numbers;
  for (const RotaryPair& pair : table.pairs) numbers.push_back(pair.radians_per_position);
  numbers.push_back(table.scale);
  return numbers;
}

TEST(ModelConfig, BothRopeSpellingsGiveEqualTables) {
  const std::vector<float> plain = rope_numbers(R"("rope_theta": 1e6)");
  EXPECT_FLOAT_EQ(plain.at(16), 1e-3F);
  EXPECT_EQ(rope_numbers(R"("rope_parameters": {"rope_type": "default", "rope_theta": 1e6})"),
            plain);
  for (const char* const scaling :
       {R"("linear", "factor": 4)",
        R"("yarn", "factor": 4, "original_max_position_embeddings": 4096)",
        R"("llama3", "factor": 4, "original_max_position_embeddings": 4096,
           "low_freq_factor": 1, "high_freq_factor": 4)"}) {
    const std::vector<float> older =
        rope_numbers(fmt::format(R"("rope_theta": 1e6, "rope_scaling": {{"type": {}}})", scaling));
    EXPECT_EQ(older, rope_numbers(fmt::format(
                         R"("rope_parameters": {{"rope_theta": 1e6, "rope_type": {}}})", scaling)));
    EXPECT_FLOAT_EQ(older.at(31), plain.at(31) / 4) << scaling;
  }
}

}  // namespace
}  // namespace plimsoll
