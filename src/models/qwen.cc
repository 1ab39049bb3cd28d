// Qwen2 and Qwen2.5, with biases on q, k and v; and Qwen3, with norms on q and k instead.
// Each has a version that takes images.

#include "base/error.h"
#include "models/decoder.h"
#include "models/families.h"
#include "models/qwen_vision.h"

namespace plimsoll {
namespace {

// sliding_window counts only beside use_sliding_window, and only for the layers that layer_types
// marks, or else for those from max_window_layers on.
void read_windows(const Config& config, std::vector<LayerSettings>& layers) {
  if (!config.get_or("use_sliding_window", false)) return;
  const int window = read_sliding_window(config);
  const auto types = config.find<std::vector<std::string>>("layer_types");
  if (types && types->size() != layers.size()) {
    config.reject("layer_types", fmt::format("lists {} layers, but num_hidden_layers is {}",
                                             types->size(), layers.size()));
  }
  constexpr int64_t kDefaultFirstWindowed = 28;
  const int64_t first_windowed = config.get_or("max_window_layers", kDefaultFirstWindowed);
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    const bool slides = types ? (*types)[layer] == "sliding_attention"
                              : static_cast<int64_t>(layer) >= first_windowed;
    if (slides) layers[layer].window_tokens = window;
  }
}

DecoderSettings read_qwen2(const Config& config, std::string architecture) {
  DecoderSettings settings = read_decoder(config, std::move(architecture));
  settings.attention.has_qkv_bias = true;
  read_windows(config, settings.layers);
  return settings;
}

DecoderSettings read_qwen3(const Config& config, std::string architecture) {
  DecoderSettings settings = read_decoder(config, std::move(architecture), {.head_size = 128});
  settings.attention.has_qk_norm = true;
  settings.attention.has_qkv_bias = config.get_or("attention_bias", false);
  settings.attention.has_output_bias = settings.attention.has_qkv_bias;
  read_windows(config, settings.layers);
  return settings;
}

}  // namespace

std::unique_ptr<Model> make_qwen2(const Config& config) {
  return make_decoder(read_qwen2(config, "Qwen2"));
}

std::unique_ptr<Model> make_qwen3(const Config& config) {
  return make_decoder(read_qwen3(config, "Qwen3"));
}

std::unique_ptr<Model> make_qwen25_vl(const Config& config) {
  const Config text = config.section("text_config").value_or(config);
  DecoderSettings settings = read_qwen2(text, "Qwen2.5-VL");
  settings.ties_head |= config.get_or("tie_word_embeddings", false);
  chunk_rope_axes(text, {16, 24, 24}, settings.rope);
  add_qwen25_tower(config, settings);
  return make_decoder(settings);
}

std::unique_ptr<Model> make_qwen3_vl(const Config& config) {
  const Config text = config.section("text_config").value_or(config);
  DecoderSettings settings = read_qwen3(text, "Qwen3-VL");
  settings.prefix = "model.language_model";
  settings.ties_head |= config.get_or("tie_word_embeddings", false);
  interleave_rope_axes(text, {24, 20, 20}, settings.rope);
  add_qwen3_tower(config, settings);
  return make_decoder(settings);
}

}  // namespace plimsoll
