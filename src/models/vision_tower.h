#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/blocks.h"
#include "models/model.h"

namespace plimsoll {

// Joins a token's patches, and takes them to the text's width. Names lack ".weight".
struct MergerSettings {
  std::string norm;
  bool norms_joined = false;  // after the join, instead of each patch before it
  std::string hidden_layer;   // with an exact GELU; may be empty
  std::string output_layer;
  bool is_convolution = false;  // the output layer is stored as one
  bool has_bias = true;
  // Follows the output layer: a projection, LayerNorm, an exact GELU and a gated MLP. May be empty.
  std::string adapter;
  int adapter_width = 0;
  int after_block = 0;
};

// A vision transformer. Families differ only in these settings. Names follow the first of
// VisionSpec::prefixes, or a block's own prefix, and lack ".weight".
struct TowerSettings {
  VisionSpec vision;
  PixelScaling scaling;
  int time_slots = 0;  // 0: the patch embedding is stored with no axis of time
  std::string patch_embedding;
  bool has_patch_bias = true;
  std::string patch_norm;      // may be empty
  std::string position_table;  // may be empty
  int position_side = 0;
  Stretching stretching = Stretching::kBilinear;

  std::string blocks;
  std::string attention_norm;
  std::string mlp_norm;
  bool norms_have_bias = true;  // LayerNorm, and not RMSNorm
  float norm_epsilon = 1e-6F;
  bool has_qkv_bias = true;
  bool blocks_have_bias = true;  // in their other layers
  int heads = 0;
  bool turns_heads = false;
  std::vector<std::string> qkv;  // one name or three
  std::string attention_output;
  std::vector<int64_t> whole_blocks;  // with windows: those that see the whole picture
  int mlp_width = 0;
  std::vector<std::string> mlp_inputs;  // one name, or with SwiGLU two
  Gelu gelu = Gelu::kTanh;
  std::string mlp_output;

  std::vector<MergerSettings> mergers;  // one for each output
};

class VisionTower {
 public:
  // Declares its tensors after all others, and the model's VisionSpec.
  VisionTower(ModelSpec& spec, TowerSettings settings);

  void run(Pass& pass, const TowerGroup& group, int first_block, int end_block) const;

 private:
  struct Affine {
    TensorId weight;
    TensorId bias;
  };
  struct Block {
    Affine attention_norm;
    Affine qkv;
    Affine attention_output;
    Affine mlp_norm;
    Affine mlp_input;
    Affine mlp_output;
    bool is_windowed = false;
  };
  struct Adapter {
    Affine projection;
    Affine norm;
    Affine mlp_input;
    Affine mlp_output;
  };
  struct Merger {
    Affine norm;
    Affine hidden_layer;
    Affine output_layer;
    std::optional<Adapter> adapter;
  };

  Affine add_norm(ModelSpec& spec, const std::string& name, int width) const;
  Block add_block(ModelSpec& spec, int index) const;
  Adapter add_adapter(ModelSpec& spec, const MergerSettings& settings) const;
  Merger add_merger(ModelSpec& spec, const MergerSettings& settings) const;

  Bf16* normed(Pass& pass, const Affine& norm, const Bf16* input, int rows, int width) const;
  void embed(Pass& pass, const TowerGroup& group) const;
  void attend(Pass& pass, const Block& block, const TowerGroup& group) const;
  void feed_forward(Pass& pass, const Block& block, Bf16* hidden) const;
  void adapt(Pass& pass, const Adapter& adapter, Bf16* values, int tokens) const;
  void merge(Pass& pass, int output, const TowerGroup& group) const;

  TowerSettings settings_;
  TowerShape shape_;
  int text_width_;
  std::optional<RopeWeight> rope_;
  Affine patch_embedding_;
  Affine patch_norm_;
  TensorId position_table_;
  std::vector<Block> blocks_;
  std::vector<Merger> mergers_;
};

}  // namespace plimsoll
