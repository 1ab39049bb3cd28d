#include "models/blocks.h"

#include <span>

namespace plimsoll {
namespace {

// {"q_proj", 8} under "attn" with "bias" is the tensor "attn.q_proj.bias".
std::vector<TensorSource> named(const std::string& prefix, std::vector<TensorSource> parts,
                                const char* leaf) {
  for (TensorSource& part : parts) part.name = prefix + "." + part.name + "." + leaf;
  return parts;
}

std::vector<std::byte> bytes_of(const std::vector<RotaryPair>& pairs) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(pairs));
  return {bytes.begin(), bytes.end()};
}

}  // namespace

NormWeight::NormWeight(ModelSpec& spec, const std::string& prefix, int width, NormSettings settings)
    : weight_(spec.add_vector({{prefix + ".weight", width}})), settings_(settings) {}

RopeWeight::RopeWeight(ModelSpec& spec, const RopeTable& table)
    : pairs_(spec.add_computed(bytes_of(table.pairs))),
      pair_count_(static_cast<int>(table.pairs.size())),
      scale_(table.scale) {}

SelfAttention::SelfAttention(ModelSpec& spec, const std::string& prefix,
                             const AttentionSettings& settings)
    : layer_(spec.layer_count()), shape_(settings.shape) {
  const int q_width = shape_.heads * shape_.head_size;
  const int kv_width = shape_.kv_heads * shape_.head_size;
  const std::vector<TensorSource> qkv = {
      {"q_proj", shape_.heads * shape_.q_stride()}, {"k_proj", kv_width}, {"v_proj", kv_width}};
  const std::vector<TensorSource> output = {{"o_proj", spec.hidden_size}};

  qkv_ = spec.add_matrix(named(prefix, qkv, "weight"), spec.hidden_size, ShardAxis::kRows);
  if (settings.has_qkv_bias)
    qkv_bias_ = spec.add_vector(named(prefix, qkv, "bias"), ShardAxis::kRows);
  if (settings.has_qk_norm) {
    q_norm_ = NormWeight(spec, prefix + ".q_norm", shape_.head_size, settings.norm);
    k_norm_ = NormWeight(spec, prefix + ".k_norm", shape_.head_size, settings.norm);
  }
  output_ = spec.add_matrix(named(prefix, output, "weight"), q_width, ShardAxis::kColumns);
  if (settings.has_output_bias) output_bias_ = spec.add_vector(named(prefix, output, "bias"));
  spec.caches.push_back(
      {shape_.window_tokens > 0 ? CacheKind::kWindowed : CacheKind::kPaged, shape_});
}

void SelfAttention::run(Pass& pass, const RmsNorm& input_norm, const Rotary& rotary,
                        Bf16* hidden) const {
  const Arena::Scope scope(pass.scratch());
  AttentionShape shape = shape_;
  shape.cache_format = pass.pages(layer_).format;
  Bf16* const qkv = pass.take_activations(shape_.qkv_width());
  Bf16* const attended = pass.take_activations(shape_.heads * shape_.head_size);
  pass.run(LinearOp{.input = hidden,
                    .rows = pass.rows(),
                    .norm = input_norm,
                    .weight = pass.matrix(qkv_),
                    .bias = pass.values(qkv_bias_),
                    .output = qkv});
  pass.run(AttentionOp{.qkv = qkv,
                       .rows = pass.rows(),
                       .shape = shape,
                       .q_norm = q_norm_.in(pass),
                       .k_norm = k_norm_.in(pass),
                       .rotary = rotary,
                       .cache_group = pass.pages(layer_).cache_group,
                       .pages = pass.pages(layer_).base,
                       .output = attended});
  pass.run(LinearOp{.input = attended,
                    .rows = pass.rows(),
                    .weight = pass.matrix(output_),
                    .bias = pass.values(output_bias_),
                    .epilogue = Epilogue::kAdd,
                    .output = hidden});
}

GatedMlp::GatedMlp(ModelSpec& spec, const std::string& prefix, int width, bool has_bias)
    : width_(width) {
  const std::vector<TensorSource> gate_up = {{"gate_proj", width}, {"up_proj", width}};
  const std::vector<TensorSource> down = {{"down_proj", spec.hidden_size}};
  gate_up_ = spec.add_matrix(named(prefix, gate_up, "weight"), spec.hidden_size, ShardAxis::kRows);
  down_ = spec.add_matrix(named(prefix, down, "weight"), width, ShardAxis::kColumns);
  if (has_bias) {
    gate_up_bias_ = spec.add_vector(named(prefix, gate_up, "bias"), ShardAxis::kRows);
    down_bias_ = spec.add_vector(named(prefix, down, "bias"));
  } else {
    spec.feeds.push_back({.from = gate_up_, .first_row = width, .to = {down_}});
  }
}

void GatedMlp::run(Pass& pass, const RmsNorm& input_norm, Bf16* hidden) const {
  const Arena::Scope scope(pass.scratch());
  Bf16* const gated = pass.take_activations(width_);
  pass.run(LinearOp{.input = hidden,
                    .rows = pass.rows(),
                    .norm = input_norm,
                    .weight = pass.matrix(gate_up_),
                    .bias = pass.values(gate_up_bias_),
                    .epilogue = Epilogue::kSwiGlu,
                    .output = gated});
  pass.run(LinearOp{.input = gated,
                    .rows = pass.rows(),
                    .weight = pass.matrix(down_),
                    .bias = pass.values(down_bias_),
                    .epilogue = Epilogue::kAdd,
                    .output = hidden});
}

}  // namespace plimsoll
