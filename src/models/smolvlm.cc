// SmolVLM and Idefics3: Llama's text model, and a SigLIP tower that sees square tiles.

#include "base/arithmetic.h"
#include "base/error.h"
#include "models/families.h"
#include "models/vision_config.h"

namespace plimsoll {
namespace {

int read_longest_edge(const Config& processor, std::string_view key, int fallback) {
  const std::optional<Config> size = processor.section(key);
  return size ? read_small_count(*size, "longest_edge", fallback, 4096) : fallback;
}

TowerSettings read_siglip(const Config& config, const Config& vision) {
  // SmolVLM's configs leave out what equals the defaults of transformers.
  const Config defaults = Config::parse(
      R"({"hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 12,
          "num_attention_heads": 16, "patch_size": 32})",
      "config.json's vision_config");
  TowerSettings tower =
      read_tower(defaults.overridden_by(vision), "num_hidden_layers", "num_attention_heads");
  TowerShape& shape = tower.vision.tower;
  shape.merge_size = read_small_count(config, "scale_factor", 2, 8);
  const int tile_side = read_small_count(vision, "image_size", 224, 4096);
  tower.position_side = tile_side / shape.patch_size;
  if (tower.position_side == 0 || tower.position_side % shape.merge_size != 0 ||
      tower.position_side > 256) {
    vision.reject("image_size", "must be a whole number of tokens, of 256 patches at most");
  }
  const Config processor = read_processor(config);
  if (read_longest_edge(processor, "max_image_size", tile_side) != tile_side) {
    processor.reject("max_image_size",
                     fmt::format("must be the tower's image_size, {}", tile_side));
  }
  const ImageSize tile{tile_side, tile_side};
  const int64_t tile_tokens = shape.grid_of(tile).pixels();
  shape.token_pixel_bytes = ceil_div(rgb_bytes(tile), tile_tokens);
  tower.vision.processor = make_tile_processor(
      {.tile_side = tile_side,
       .tile_tokens = static_cast<int>(tile_tokens),
       .longest_edge = read_longest_edge(processor, "size", std::min(4 * tile_side, 4096)),
       .splits = processor.get_or("do_image_splitting", true),
       .filter = read_filter(processor, Filter::kLanczos)});
  tower.vision.placeholder = config.get_count_or("image_token_id", 128257);
  tower.vision.prefixes = {"model."};
  tower.scaling = read_pixel_scaling(processor, {0.5, 0.5, 0.5}, {0.5, 0.5, 0.5});
  tower.patch_embedding = "vision_model.embeddings.patch_embedding";
  tower.position_table = "vision_model.embeddings.position_embedding";
  tower.blocks = "vision_model.encoder.layers";
  tower.attention_norm = "layer_norm1";
  tower.mlp_norm = "layer_norm2";
  tower.norm_epsilon = static_cast<float>(vision.get_or("layer_norm_eps", 1e-6));
  tower.qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"};
  tower.attention_output = "self_attn.out_proj";
  tower.gelu = read_gelu(vision);
  tower.mlp_inputs = {"mlp.fc1"};
  tower.mlp_output = "mlp.fc2";
  tower.mergers = {{.norm = "vision_model.post_layernorm",
                    .output_layer = "connector.modality_projection.proj",
                    .has_bias = false,
                    .after_block = shape.depth - 1}};
  return tower;
}

}  // namespace

std::unique_ptr<Model> make_smolvlm(const Config& config) {
  const std::optional<Config> section = config.section("text_config");
  if (!section) config.reject("text_config", "is missing");
  if (const auto type = section->get_or<std::string>("model_type", "llama"); type != "llama") {
    section->reject("model_type", fmt::format("is '{}', but only llama can run here", type));
  }
  const Config defaults =
      Config::parse(R"({"num_attention_heads": 32})", "config.json's text_config");
  DecoderSettings text = read_decoder(defaults.overridden_by(*section), "SmolVLM");
  text.prefix = "model.text_model";
  text.ties_head = config.get_or("tie_word_embeddings", false);
  if (const auto vision = find_tower(config, {"model.vision_model.", "model.connector."}, text)) {
    text.tower = read_siglip(config, *vision);
  }
  return make_decoder(text);
}

}  // namespace plimsoll
