// Llama 2 and 3, SmolLM2, and Mistral, which adds a sliding window.

#include <algorithm>

#include "models/decoder.h"
#include "models/families.h"

namespace plimsoll {

std::unique_ptr<Model> make_llama(const Config& config) {
  DecoderSettings settings = read_decoder(config, "Llama");
  settings.attention.has_qkv_bias = config.get_or("attention_bias", false);
  settings.attention.has_output_bias = settings.attention.has_qkv_bias;
  settings.has_mlp_bias = config.get_or("mlp_bias", false);
  return make_decoder(settings);
}

std::unique_ptr<Model> make_mistral(const Config& config) {
  if (config.has("layer_types")) {
    config.reject("layer_types", "gives layers different windows, which Mistral does not have");
  }
  DecoderSettings settings = read_decoder(config, "Mistral");
  std::ranges::fill(settings.layers, LayerSettings{read_sliding_window(config)});
  return make_decoder(settings);
}

}  // namespace plimsoll
