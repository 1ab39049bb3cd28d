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
// linear or yarn; another type is refused.
RopeTable read_rope_table(const Config& config, int head_size);

}  // namespace plimsoll
