#pragma once

#include <memory>
#include <string>
#include <vector>

#include "models/blocks.h"
#include "models/model.h"

namespace plimsoll {

// A stack of attention and gated MLP layers with a norm before each. Families that have this
// structure differ only in these settings.
struct DenseDecoderSettings {
  std::string architecture;
  int vocabulary_size = 0;
  int hidden_size = 0;
  int mlp_width = 0;
  bool has_mlp_bias = false;
  bool ties_head = false;
  AttentionSettings attention;
  RopeTable rope;
  std::vector<int> window_tokens;  // one a layer; 0 for none
};

// Reads the fields that such families share. Layers start with no bias and no window.
DenseDecoderSettings read_dense_decoder(const Config& config, std::string architecture,
                                        std::optional<int> default_head_size = {});

// sliding_window, or 0 where it is null. An absent one means 4,096, as it does to transformers.
int read_sliding_window(const Config& config);

std::unique_ptr<Model> make_dense_decoder(const DenseDecoderSettings& settings);

}  // namespace plimsoll
