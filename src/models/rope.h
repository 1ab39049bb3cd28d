#pragma once

#include <vector>

#include "checkpoint/config.h"
#include "device/operations.h"

namespace plimsoll {

struct RopeTable {
  std::vector<RotaryPair> pairs;
  float scale = 1;
  int max_positions = 0;  // the config's, or more where scaling extends it
};

// Reads either spelling: rope_theta with rope_scaling, or rope_parameters. Scaling can be llama3,
// linear or yarn; another type is refused. A family that can turn part of a head gives the share
// that holds where the config has no partial_rotary_factor.
RopeTable read_rope_table(const Config& config, int head_size,
                          std::optional<double> turned_share = {});

// M-RoPE in which the pairs take time, height and width in turn, as far as mrope_section goes.
void interleave_rope_axes(const Config& config, std::vector<int64_t> default_sections,
                          RopeTable& table);
// M-RoPE in which each axis has a run of pairs.
void chunk_rope_axes(const Config& config, std::vector<int64_t> default_sections, RopeTable& table);

}  // namespace plimsoll
