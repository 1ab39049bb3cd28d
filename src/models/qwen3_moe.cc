// Qwen3-MoE: Qwen3's attention, and experts that a softmax chooses.

#include <algorithm>

#include "models/decoder.h"
#include "models/families.h"

namespace plimsoll {

std::unique_ptr<Model> make_qwen3_moe(const Config& config) {
  DecoderSettings settings = read_decoder(config, "Qwen3-MoE");
  settings.attention.has_qk_norm = true;
  settings.attention.has_qkv_bias = config.get_or("attention_bias", false);
  settings.attention.has_output_bias = settings.attention.has_qkv_bias;

  // transformers saves the count under the second name.
  ExpertSettings experts =
      read_experts(config, config.has("num_local_experts") ? "num_local_experts" : "num_experts");
  experts.routing.normalises = config.get_or("norm_topk_prob", false);

  const int window = config.get_or("use_sliding_window", false) ? read_sliding_window(config) : 0;
  const int sparse_step = config.get_count_or("decoder_sparse_step", 1);
  const auto dense_layers = config.get_or<std::vector<int64_t>>("mlp_only_layers", {});
  for (int index = 0; index < std::ssize(settings.layers); ++index) {
    LayerSettings& layer = settings.layers[index];
    layer.window_tokens = window;
    if ((index + 1) % sparse_step == 0 && std::ranges::count(dense_layers, index) == 0) {
      layer.experts = experts;
    }
  }
  return make_decoder(settings);
}

}  // namespace plimsoll
