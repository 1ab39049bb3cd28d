#pragma once

// Reading what the configs of vision families share.

#include <array>

#include "checkpoint/config.h"
#include "models/decoder.h"
#include "models/vision_tower.h"

namespace plimsoll {

// The config's vision_config. Nothing if it has none, or only text is wanted; then the tower's
// tensors, under any of the prefixes, are spare.
std::optional<Config> find_tower(const Config& config, const std::vector<std::string>& prefixes,
                                 DecoderSettings& text);

// The width, the depth, the heads, the MLP and the patch's size.
TowerSettings read_tower(const Config& vision, std::string_view depth_key,
                         std::string_view heads_key);
// Those, and all else that Qwen's and GLM's towers share. `grid` has the processor's defaults.
TowerSettings read_grid_tower(const Config& config, const Config& vision, GridSettings grid,
                              int text_width);
std::vector<std::string> grid_tower_prefixes();
void use_swiglu(const Config& vision, TowerSettings& tower);
// As get_count_or(), for sizes that multiply each other. A fallback of 0 is none.
int read_small_count(const Config& config, std::string_view key, int fallback, int highest);
Gelu read_gelu(const Config& vision);

// preprocessor_config.json, or an empty object. Refuses settings that cannot be followed.
Config read_processor(const Config& config);
using Channels = std::array<double, 3>;
inline constexpr Channels kClipMeans = {0.48145466, 0.4578275, 0.40821073};
inline constexpr Channels kClipDeviations = {0.26862954, 0.26130258, 0.27577711};
PixelScaling read_pixel_scaling(const Config& processor, Channels means, Channels deviations);
Filter read_filter(const Config& processor, Filter fallback);

}  // namespace plimsoll
