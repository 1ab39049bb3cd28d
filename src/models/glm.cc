// GLM-4.5V, and GLM-4.5, which is its text alone: a few dense layers, and then experts that
// sigmoids choose, beside one that every token takes.

#include <cmath>

#include "base/error.h"
#include "models/decoder.h"
#include "models/families.h"
#include "models/vision_config.h"

namespace plimsoll {
namespace {

constexpr int kMostSharedExperts = 16;
constexpr int kMostDraftLayers = 16;

int read_count_from_zero(const Config& config, std::string_view key, int64_t highest) {
  const auto count = config.get_or<int64_t>(key, 1);
  if (count < 0 || count > highest) {
    config.reject(key, fmt::format("is {}, but must be from 0 to {}", count, highest));
  }
  return static_cast<int>(count);
}

ExpertSettings read_glm_experts(const Config& text) {
  ExpertSettings experts = read_experts(text, "n_routed_experts");
  if (const int groups = text.get_count_or("n_group", 1); groups != 1) {
    text.reject("n_group", fmt::format("is {}, but experts cannot be chosen by groups", groups));
  }
  if (text.get_or<std::string>("scoring_func", "sigmoid") != "sigmoid") {
    text.reject("scoring_func", "must be sigmoid");
  }
  Routing& routing = experts.routing;
  routing.scoring = Scoring::kSigmoid;
  routing.normalises = text.get_or("norm_topk_prob", true);
  routing.scale = static_cast<float>(text.get_or("routed_scaling_factor", 1.0));
  if (!std::isfinite(routing.scale)) text.reject("routed_scaling_factor", "must be finite");
  experts.has_choice_biases = true;
  experts.shared_width =
      experts.width * read_count_from_zero(text, "n_shared_experts", kMostSharedExperts);
  return experts;
}

DecoderSettings read_glm(const Config& text, std::string architecture, bool usually_has_bias) {
  DecoderSettings settings =
      read_decoder(text, std::move(architecture), {.turned_share = 0.5, .norm_epsilon = 1e-5});
  settings.attention.has_qkv_bias = text.get_or("attention_bias", usually_has_bias);
  settings.attention.has_qk_norm = text.get_or("use_qk_norm", false);

  const ExpertSettings experts = read_glm_experts(text);
  const auto layer_count = std::ssize(settings.layers);
  for (int index = read_count_from_zero(text, "first_k_dense_replace", 1 << 24);
       index < layer_count; ++index) {
    settings.layers[index].experts = experts;
  }

  // Layers that draft further tokens are stored after the last one.
  const int draft_count = read_count_from_zero(text, "num_nextn_predict_layers", kMostDraftLayers);
  for (int draft = 0; draft < draft_count; ++draft) {
    for (const std::string_view prefix : {"model", "model.language_model"}) {
      settings.spare_prefixes.push_back(fmt::format("{}.layers.{}.", prefix, layer_count + draft));
    }
  }
  return settings;
}

void add_tower(const Config& config, DecoderSettings& text) {
  const std::optional<Config> vision = find_tower(config, grid_tower_prefixes(), text);
  if (!vision) return;
  const GridSettings grid{.min_pixels = 12544,
                          .max_pixels = 11760000,
                          .counted_frames = read_small_count(*vision, "temporal_patch_size", 2, 8),
                          .enlarges_thin = true};
  TowerSettings& tower =
      text.tower.emplace(read_grid_tower(config, *vision, grid, text.hidden_size));
  const TowerShape& shape = tower.vision.tower;
  tower.vision.placeholder = config.get_count_or("image_token_id", 151363);
  tower.vision.video_placeholder = config.get_count_or("video_token_id", 151364);
  tower.scaling = read_pixel_scaling(read_processor(config), kClipMeans, kClipDeviations);

  tower.patch_norm = "post_conv_layernorm";
  tower.position_table = "embeddings.position_embedding";
  tower.position_side = read_small_count(*vision, "image_size", 336, 2048) / shape.patch_size;
  if (tower.position_side < 1 || tower.position_side > 256) {
    vision->reject("image_size", "must be from 1 to 256 patches");
  }
  tower.stretching = Stretching::kBicubic;

  tower.norms_have_bias = false;
  tower.norm_epsilon = read_norm_epsilon(*vision, 1e-5);
  tower.has_qkv_bias = vision->get_or("attention_bias", false);
  tower.blocks_have_bias = false;
  use_swiglu(*vision, tower);
  // The tower's intermediate_size is its merger's, and its blocks' MLPs are as wide as the text.
  tower.mergers = {{.norm = "post_layernorm",
                    .output_layer = "downsample",
                    .is_convolution = true,
                    .adapter = "merger",
                    .adapter_width = tower.mlp_width,
                    .after_block = shape.depth - 1}};
  tower.mlp_width = text.hidden_size;
}

}  // namespace

std::unique_ptr<Model> make_glm45(const Config& config) {
  return make_decoder(read_glm(config, "GLM-4.5", false));
}

std::unique_ptr<Model> make_glm45v(const Config& config) {
  const Config text = config.section("text_config").value_or(config);
  DecoderSettings settings = read_glm(text, "GLM-4.5V", true);
  settings.prefix = "model.language_model";
  settings.ties_head |= config.get_or("tie_word_embeddings", false);
  chunk_rope_axes(text, {8, 12, 12}, settings.rope);
  add_tower(config, settings);
  return make_decoder(settings);
}

}  // namespace plimsoll
