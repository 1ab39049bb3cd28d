// Qwen2 and Qwen2.5, with biases on q, k and v; and Qwen3, with norms on q and k instead.

#include "base/error.h"
#include "models/dense_decoder.h"
#include "models/families.h"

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

}  // namespace

std::unique_ptr<Model> make_qwen2(const Config& config) {
  DenseDecoderSettings settings = read_dense_decoder(config, "Qwen2");
  settings.attention.has_qkv_bias = true;
  read_windows(config, settings.layers);
  return make_dense_decoder(settings);
}

std::unique_ptr<Model> make_qwen3(const Config& config) {
  DenseDecoderSettings settings = read_dense_decoder(config, "Qwen3", {.head_size = 128});
  settings.attention.has_qk_norm = true;
  settings.attention.has_qkv_bias = config.get_or("attention_bias", false);
  settings.attention.has_output_bias = settings.attention.has_qkv_bias;
  read_windows(config, settings.layers);
  return make_dense_decoder(settings);
}

}  // namespace plimsoll
