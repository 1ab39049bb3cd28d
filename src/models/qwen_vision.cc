// The vision towers of Qwen2.5-VL, with windows; and of Qwen3-VL and Qwen3.5, with learned
// positions.

#include "models/qwen_vision.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "models/vision_config.h"

namespace plimsoll {
namespace {

TowerSettings read_qwen_tower(const Config& config, const Config& vision, const GridSettings& grid,
                              int text_width) {
  TowerSettings tower = read_grid_tower(config, vision, grid, text_width);
  tower.vision.placeholder = config.get_count_or("image_token_id", 151655);
  tower.vision.video_placeholder = config.get_count_or("video_token_id", 151656);
  return tower;
}

MergerSettings qwen3_merger(const std::string& name, int after_block, bool norms_joined) {
  return {.norm = name + ".norm",
          .norms_joined = norms_joined,
          .hidden_layer = name + ".linear_fc1",
          .output_layer = name + ".linear_fc2",
          .after_block = after_block};
}

}  // namespace

void add_qwen25_tower(const Config& config, DecoderSettings& text) {
  const std::optional<Config> vision = find_tower(config, grid_tower_prefixes(), text);
  if (!vision) return;
  TowerSettings& tower = text.tower.emplace(read_qwen_tower(
      config, *vision, {.min_pixels = 3136, .max_pixels = 12845056}, text.hidden_size));
  TowerShape& shape = tower.vision.tower;
  shape.window_side =
      vision->get_count_or("window_size", 112) / shape.patch_size / shape.merge_size;
  if (shape.window_side == 0) vision->reject("window_size", "is smaller than one token");
  tower.scaling = read_pixel_scaling(read_processor(config), kClipMeans, kClipDeviations);
  tower.has_patch_bias = false;
  tower.norms_have_bias = false;
  tower.whole_blocks =
      vision->get_or<std::vector<int64_t>>("fullatt_block_indexes", {7, 15, 23, 31});
  use_swiglu(*vision, tower);
  tower.mergers = {{.norm = "merger.ln_q",
                    .hidden_layer = "merger.mlp.0",
                    .output_layer = "merger.mlp.2",
                    .after_block = shape.depth - 1}};
}

void add_qwen3_tower(const Config& config, DecoderSettings& text) {
  const std::optional<Config> vision = find_tower(config, grid_tower_prefixes(), text);
  if (!vision) return;
  TowerSettings& tower = text.tower.emplace(read_qwen_tower(
      config, *vision, {.min_pixels = 65536, .max_pixels = 16777216}, text.hidden_size));
  const int depth = tower.vision.tower.depth;
  const int places = read_small_count(*vision, "num_position_embeddings", 2304, 1 << 16);
  tower.position_side = static_cast<int>(std::lround(std::sqrt(places)));
  if (tower.position_side * tower.position_side != places) {
    vision->reject("num_position_embeddings", "must be a square number");
  }
  tower.position_table = "pos_embed";
  tower.scaling = read_pixel_scaling(read_processor(config), {0.5, 0.5, 0.5}, {0.5, 0.5, 0.5});
  tower.gelu = read_gelu(*vision);
  tower.mlp_inputs = {"mlp.linear_fc1"};
  tower.mlp_output = "mlp.linear_fc2";
  tower.mergers = {qwen3_merger("merger", depth - 1, false)};

  constexpr std::string_view kStackKey = "deepstack_visual_indexes";
  const auto stack = vision->get_or<std::vector<int64_t>>(kStackKey, {});
  if (stack.size() > text.layers.size() || !std::ranges::is_sorted(stack) ||
      (!stack.empty() && (stack.front() < 0 || stack.back() >= depth))) {
    vision->reject(kStackKey,
                   "must list blocks of the tower in order, at most one for each text layer");
  }
  for (size_t index = 0; index < stack.size(); ++index) {
    tower.mergers.push_back(qwen3_merger(fmt::format("deepstack_merger_list.{}", index),
                                         static_cast<int>(stack[index]), true));
  }
}

}  // namespace plimsoll
