#pragma once

// The blocks that families are made of. Each declares its tensors when it is constructed, and adds
// its result to the hidden state when it runs.

#include <string>

#include "models/model_spec.h"
#include "models/pass.h"
#include "models/rope.h"

namespace plimsoll {

// As in RmsNorm.
struct NormSettings {
  float epsilon = 0;
  float offset = 0;
};

class NormWeight {
 public:
  NormWeight() = default;
  NormWeight(ModelSpec& spec, const std::string& prefix, int width, NormSettings settings);

  Feed feed_of(std::vector<TensorId> matrices) const {
    return {.from = weight_, .offset = settings_.offset, .to = std::move(matrices)};
  }

  RmsNorm in(const Pass& pass) const {
    return {pass.values(weight_), settings_.epsilon, settings_.offset};
  }

 private:
  TensorId weight_;
  NormSettings settings_;
};

class RopeWeight {
 public:
  RopeWeight(ModelSpec& spec, const RopeTable& table);

  Rotary in(const Pass& pass) const {
    return {pass.values<RotaryPair>(pairs_), pair_count_, scale_};
  }

 private:
  TensorId pairs_;
  int pair_count_;
  float scale_;
};

// Where a block's last products go: straight into the hidden state, or where ranks divide the
// block, into a part that is summed with theirs first.
class BlockSum {
 public:
  // It may take scratch.
  BlockSum(Pass& pass, Bf16* hidden, int width);

  Bf16* output() const { return output_; }
  Epilogue next_epilogue();
  void add_product(const Bf16* input, TensorId weight, TensorId bias = {});
  void finish();

 private:
  Pass& pass_;
  Bf16* hidden_;
  int width_;
  Bf16* output_;
  bool is_empty_;
};

struct AttentionSettings {
  AttentionShape shape;
  bool has_qkv_bias = false;
  bool has_output_bias = false;
  bool has_qk_norm = false;
  NormSettings norm;
};

class SelfAttention {
 public:
  // Also declares the layer's cache, so layers are constructed in order.
  SelfAttention(ModelSpec& spec, const std::string& prefix, const AttentionSettings& settings);

  std::vector<TensorId> input_matrices() const { return {qkv_}; }

  void run(Pass& pass, const RmsNorm& input_norm, const Rotary& rotary, Bf16* hidden) const;

 private:
  int layer_;
  TensorId qkv_;
  TensorId qkv_bias_;
  TensorId output_;
  TensorId output_bias_;
  NormWeight q_norm_;
  NormWeight k_norm_;
};

class GatedMlp {
 public:
  GatedMlp(ModelSpec& spec, const std::string& prefix, int width, bool has_bias);

  std::vector<TensorId> input_matrices() const { return {gate_up_}; }

  void run(Pass& pass, const RmsNorm& input_norm, Bf16* hidden) const;
  // Its two halves. The first leaves its result in scratch.
  const Bf16* gate(Pass& pass, const RmsNorm& input_norm, const Bf16* hidden) const;
  void add_down(const Bf16* gated, BlockSum& sum) const {
    sum.add_product(gated, down_, down_bias_);
  }

 private:
  TensorId gate_up_;
  TensorId gate_up_bias_;
  TensorId down_;
  TensorId down_bias_;
};

}  // namespace plimsoll
