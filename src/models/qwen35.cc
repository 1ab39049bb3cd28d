// Qwen3.5: Gated DeltaNet in most layers, and gated attention in the others.

#include "base/error.h"
#include "models/decoder.h"
#include "models/families.h"
#include "models/qwen_vision.h"

namespace plimsoll {
namespace {

constexpr int64_t kWidestDeltaNet = 1 << 17;

DeltaShape read_delta_shape(const Config& text) {
  const DeltaShape shape{.key_heads = text.get_count_or("linear_num_key_heads", 16),
                         .value_heads = text.get_count_or("linear_num_value_heads", 32),
                         .key_size = text.get_count_or("linear_key_head_dim", 128),
                         .value_size = text.get_count_or("linear_value_head_dim", 128)};
  if (shape.value_heads % shape.key_heads != 0) {
    text.reject("linear_num_key_heads",
                fmt::format("is {}, which does not divide the {} value heads", shape.key_heads,
                            shape.value_heads));
  }
  if (int64_t{shape.value_heads} * std::max(shape.key_size, shape.value_size) > kWidestDeltaNet) {
    text.reject("linear_num_value_heads",
                fmt::format("is {}, with keys of {} and values of {}: no model is so shaped",
                            shape.value_heads, shape.key_size, shape.value_size));
  }
  if (const int taps = text.get_count_or("linear_conv_kernel_dim", DeltaShape::kTaps);
      taps != DeltaShape::kTaps) {
    text.reject("linear_conv_kernel_dim",
                fmt::format("is {}, but only {} can run", taps, DeltaShape::kTaps));
  }
  return shape;
}

void read_layer_types(const Config& text, std::vector<LayerSettings>& layers) {
  const DeltaShape shape = read_delta_shape(text);
  const auto types = text.find<std::vector<std::string>>("layer_types");
  if (types && types->size() != layers.size()) {
    text.reject("layer_types", fmt::format("lists {} layers, but num_hidden_layers is {}",
                                           types->size(), layers.size()));
  }
  const size_t interval = text.get_count_or("full_attention_interval", 4);
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    if (types ? (*types)[layer] == "full_attention" : (layer + 1) % interval == 0) continue;
    if (types && (*types)[layer] != "linear_attention") {
      text.reject("layer_types",
                  fmt::format("holds '{}', but only linear_attention and full_attention can run",
                              (*types)[layer]));
    }
    layers[layer].delta_net = shape;
  }
}

}  // namespace

std::unique_ptr<Model> make_qwen35(const Config& config) {
  const std::optional<Config> text_section = config.section("text_config");
  const Config& text = text_section ? *text_section : config;
  DecoderSettings settings =
      read_decoder(text, "Qwen3.5", {.head_size = 256, .turned_share = 0.25});
  if (!text.get_or("attn_output_gate", true)) text.reject("attn_output_gate", "must be true");
  settings.ties_head = config.get_or("tie_word_embeddings", settings.ties_head);
  settings.attention.shape.is_gated = true;
  settings.attention.has_qk_norm = true;
  settings.attention.has_qkv_bias = text.get_or("attention_bias", false);
  settings.attention.has_output_bias = settings.attention.has_qkv_bias;
  settings.attention.norm.offset = 1;
  interleave_rope_axes(text, {11, 11, 10}, settings.rope);
  read_layer_types(text, settings.layers);

  settings.spare_prefixes = {"mtp."};
  if (text_section) settings.prefix = "model.language_model";
  add_qwen3_tower(config, settings);
  return make_decoder(settings);
}

}  // namespace plimsoll
