#include "models/vision_config.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "checkpoint/model_source.h"

namespace plimsoll {
namespace {

Channels read_channels(const Config& processor, std::string_view key, Channels fallback) {
  const auto values = processor.find<std::vector<double>>(key);
  if (!values) return fallback;
  if (values->size() == 1) return {values->front(), values->front(), values->front()};
  if (values->size() != fallback.size()) processor.reject(key, "must list three numbers");
  return {(*values)[0], (*values)[1], (*values)[2]};
}

// Despite their names, the edges of `size` are areas too.
int64_t read_area(const Config& processor, std::string_view key, std::string_view edge_key,
                  int64_t fallback) {
  const Config size = processor.section("size").value_or(processor);
  const int64_t area = processor.get_or(key, size.get_or(edge_key, size.get_or(key, fallback)));
  if (area < 1) processor.reject(key, "must be 1 or more");
  return area;
}

}  // namespace

std::optional<Config> find_tower(const Config& config, const std::vector<std::string>& prefixes,
                                 DecoderSettings& text) {
  std::optional<Config> vision = config.section("vision_config");
  if (vision && !config.get_or(kTextOnlyFlag, false)) return vision;
  text.spare_prefixes.insert(text.spare_prefixes.end(), prefixes.begin(), prefixes.end());
  if (vision) text.notice = "Only text is served: the vision tower is not loaded.";
  return std::nullopt;
}

int read_small_count(const Config& config, std::string_view key, int fallback, int highest) {
  const int count = fallback > 0 ? config.get_count_or(key, fallback) : config.get_count(key);
  if (count > highest) config.reject(key, fmt::format("is {}, above {}", count, highest));
  return count;
}

TowerSettings read_tower(const Config& vision, std::string_view depth_key,
                         std::string_view heads_key) {
  TowerSettings tower;
  TowerShape& shape = tower.vision.tower;
  shape.width = read_small_count(vision, "hidden_size", 0, 1 << 14);
  shape.depth = read_small_count(vision, depth_key, 0, 1024);
  shape.patch_size = read_small_count(vision, "patch_size", 0, 64);
  tower.mlp_width = read_small_count(vision, "intermediate_size", 0, 1 << 17);
  tower.heads = vision.get_count(heads_key);
  if (shape.width % (4 * tower.heads) != 0) {
    vision.reject(heads_key,
                  fmt::format("is {}, which does not cut the width of {} into multiples of 4",
                              tower.heads, shape.width));
  }
  return tower;
}

std::vector<std::string> grid_tower_prefixes() {
  return {"model.visual.", "visual.", "model.language_model.visual."};
}

TowerSettings read_grid_tower(const Config& config, const Config& vision, GridSettings grid,
                              int text_width) {
  TowerSettings tower = read_tower(vision, "depth", "num_heads");
  TowerShape& shape = tower.vision.tower;
  shape.merge_size = read_small_count(vision, "spatial_merge_size", 2, 8);
  if (vision.get_count_or("out_hidden_size", text_width) != text_width) {
    vision.reject("out_hidden_size", fmt::format("must be the text model's width, {}", text_width));
  }
  const Config processor = read_processor(config);
  grid.token_side = shape.patch_size * shape.merge_size;
  grid.min_pixels = read_area(processor, "min_pixels", "shortest_edge", grid.min_pixels);
  grid.max_pixels = read_area(processor, "max_pixels", "longest_edge", grid.max_pixels);
  grid.filter = read_filter(processor, Filter::kBicubic);

  shape.token_pixel_bytes = rgb_bytes({grid.token_side, grid.token_side});
  tower.vision.processor = make_grid_processor(grid);
  tower.vision.has_grid_positions = true;
  tower.vision.prefixes = grid_tower_prefixes();
  tower.time_slots = read_small_count(vision, "temporal_patch_size", 2, 8);
  tower.patch_embedding = "patch_embed.proj";
  tower.blocks = "blocks";
  tower.attention_norm = "norm1";
  tower.mlp_norm = "norm2";
  tower.turns_heads = true;
  tower.qkv = {"attn.qkv"};
  tower.attention_output = "attn.proj";
  return tower;
}

void use_swiglu(const Config& vision, TowerSettings& tower) {
  if (vision.get_or<std::string>("hidden_act", "silu") != "silu") {
    vision.reject("hidden_act", "must be silu");
  }
  tower.mlp_inputs = {"mlp.gate_proj", "mlp.up_proj"};
  tower.mlp_output = "mlp.down_proj";
}

Gelu read_gelu(const Config& vision) {
  const auto name = vision.get_or<std::string>("hidden_act", "gelu_pytorch_tanh");
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return Gelu::kTanh;
  if (name != "gelu")
    vision.reject("hidden_act", fmt::format("is '{}', but only GELU can run", name));
  return Gelu::kExact;
}

Config read_processor(const Config& config) {
  const Config processor =
      config.section(kImageSettingsKey).value_or(Config::parse("{}", "the defaults"));
  if (!processor.get_or("do_resize", true)) processor.reject("do_resize", "must be true");
  return processor;
}

PixelScaling read_pixel_scaling(const Config& processor, Channels means, Channels deviations) {
  const bool normalises = processor.get_or("do_normalize", true);
  means = normalises ? read_channels(processor, "image_mean", means) : Channels{};
  deviations = normalises ? read_channels(processor, "image_std", deviations) : Channels{1, 1, 1};
  if (!std::ranges::all_of(deviations, [](double value) { return value > 0; })) {
    processor.reject("image_std", "must list numbers above 0");
  }
  const double factor =
      processor.get_or("do_rescale", true) ? processor.get_or("rescale_factor", 1.0 / 255) : 1;
  PixelScaling scaling;
  for (size_t channel = 0; channel < means.size(); ++channel) {
    scaling.scales[channel] = static_cast<float>(factor / deviations[channel]);
    scaling.shifts[channel] = static_cast<float>(-means[channel] / deviations[channel]);
  }
  return scaling;
}

// By Pillow's numbers.
Filter read_filter(const Config& processor, Filter fallback) {
  constexpr std::array kFilters = {Filter::kLanczos, Filter::kBilinear, Filter::kBicubic};
  const std::optional<int64_t> number = processor.find<int64_t>("resample");
  if (!number) return fallback;
  if (*number < 1 || *number > std::ssize(kFilters)) {
    processor.reject("resample", "must be 1 (Lanczos), 2 (bilinear) or 3 (bicubic)");
  }
  return kFilters[*number - 1];
}

}  // namespace plimsoll
