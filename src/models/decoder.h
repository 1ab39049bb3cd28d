#pragma once

#include <memory>
#include <string>
#include <vector>

#include "models/blocks.h"
#include "models/experts.h"
#include "models/model.h"
#include "models/vision_tower.h"

namespace plimsoll {

struct LayerSettings {
  int window_tokens = 0;                  // 0 for none
  std::optional<DeltaShape> delta_net;    // instead of attention
  std::optional<ExpertSettings> experts;  // instead of the MLP
};

// A stack of layers, each with attention or DeltaNet and then a gated MLP or experts, and a norm
// before both. Families that have this structure differ only in these settings.
struct DecoderSettings {
  std::string architecture;
  std::string prefix = "model";  // of every tensor but the head
  int vocabulary_size = 0;
  int hidden_size = 0;
  int mlp_width = 0;
  bool has_mlp_bias = false;
  bool ties_head = false;
  AttentionSettings attention;
  RopeTable rope;
  std::vector<LayerSettings> layers;
  std::vector<std::string> spare_prefixes;  // as in ModelSpec
  std::string notice;
  std::optional<TowerSettings> tower;
};

// What a family assumes where its config is silent.
struct FamilyDefaults {
  std::optional<int> head_size;        // none: the hidden size, shared out
  std::optional<double> turned_share;  // none: the whole head turns, whatever the config
  double norm_epsilon = 1e-6;
};

// Reads the fields that such families share. Layers start with no bias and no window.
DecoderSettings read_decoder(const Config& config, std::string architecture,
                             const FamilyDefaults& defaults = {});

float read_norm_epsilon(const Config& config, double fallback);

// sliding_window, or 0 where it is null. An absent one means 4,096, as it does to transformers.
int read_sliding_window(const Config& config);

std::unique_ptr<Model> make_decoder(const DecoderSettings& settings);

}  // namespace plimsoll
