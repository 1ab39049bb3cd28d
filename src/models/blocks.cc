#include "models/blocks.h"

#include <span>
#include <utility>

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

BlockSum::BlockSum(Pass& pass, Bf16* hidden, int width)
    : pass_(pass),
      hidden_(hidden),
      width_(width),
      output_(pass.shard().split.tensor_ranks > 1 ? pass.take_activations(width) : hidden),
      is_empty_(output_ != hidden) {}

Epilogue BlockSum::next_epilogue() {
  return std::exchange(is_empty_, false) ? Epilogue::kStore : Epilogue::kAdd;
}

void BlockSum::add_product(const Bf16* input, TensorId weight, TensorId bias) {
  pass_.run(LinearOp{.input = input,
                     .rows = pass_.rows(),
                     .weight = pass_.matrix(weight),
                     .bias = pass_.shard().tensor_rank() == 0 ? pass_.values(bias) : nullptr,
                     .epilogue = next_epilogue(),
                     .output = output_});
}

void BlockSum::finish() {
  if (output_ != hidden_) pass_.run(SumOp{output_, pass_.rows(), width_, hidden_});
}

SelfAttention::SelfAttention(ModelSpec& spec, const std::string& prefix,
                             const AttentionSettings& settings)
    : layer_(spec.layer_count()) {
  const AttentionShape& shape = settings.shape;
  const Extent queries{"attention heads", shape.heads, shape.q_stride()};
  const Extent keys{"KV heads", shape.kv_heads, shape.head_size, Division::kEvenOrRepeated};
  const std::vector<TensorSource> qkv = {divided_source("q_proj", {queries}),
                                         divided_source("k_proj", {keys}),
                                         divided_source("v_proj", {keys})};
  const std::vector<TensorSource> output = {{"o_proj", spec.hidden_size}};

  qkv_ = spec.add_matrix(named(prefix, qkv, "weight"), spec.hidden_size);
  if (settings.has_qkv_bias) qkv_bias_ = spec.add_vector(named(prefix, qkv, "bias"));
  if (settings.has_qk_norm) {
    q_norm_ = NormWeight(spec, prefix + ".q_norm", shape.head_size, settings.norm);
    k_norm_ = NormWeight(spec, prefix + ".k_norm", shape.head_size, settings.norm);
  }
  output_ = spec.add_matrix(named(prefix, output, "weight"),
                            Extent{queries.name, shape.heads, shape.head_size});
  if (settings.has_output_bias) output_bias_ = spec.add_vector(named(prefix, output, "bias"));
  spec.caches.push_back(
      {shape.window_tokens > 0 ? CacheKind::kWindowed : CacheKind::kPaged, shape});
}

void SelfAttention::run(Pass& pass, const RmsNorm& input_norm, const Rotary& rotary,
                        Bf16* hidden) const {
  const Arena::Scope scope(pass.scratch());
  const AttentionShape& shape = pass.pages(layer_).cache.shape;
  Bf16* const qkv = pass.take_activations(shape.qkv_width());
  Bf16* const attended = pass.take_activations(shape.heads * shape.head_size);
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
  BlockSum sum(pass, hidden, pass.matrix(output_).rows);
  sum.add_product(attended, output_, output_bias_);
  sum.finish();
}

GatedMlp::GatedMlp(ModelSpec& spec, const std::string& prefix, int width, bool has_bias) {
  const Extent channels{"channels of an MLP", width, 1, Division::kInGranules};
  const std::vector<TensorSource> gate_up = {divided_source("gate_proj", {channels}),
                                             divided_source("up_proj", {channels})};
  const std::vector<TensorSource> down = {{"down_proj", spec.hidden_size}};
  gate_up_ = spec.add_matrix(named(prefix, gate_up, "weight"), spec.hidden_size);
  down_ = spec.add_matrix(named(prefix, down, "weight"), channels);
  if (has_bias) {
    gate_up_bias_ = spec.add_vector(named(prefix, gate_up, "bias"));
    down_bias_ = spec.add_vector(named(prefix, down, "bias"));
  } else {
    spec.feeds.push_back({.from = gate_up_, .first_row = width, .to = {down_}});
  }
}

void GatedMlp::run(Pass& pass, const RmsNorm& input_norm, Bf16* hidden) const {
  const Arena::Scope scope(pass.scratch());
  const Bf16* const gated = gate(pass, input_norm, hidden);
  BlockSum sum(pass, hidden, pass.matrix(down_).rows);
  add_down(gated, sum);
  sum.finish();
}

const Bf16* GatedMlp::gate(Pass& pass, const RmsNorm& input_norm, const Bf16* hidden) const {
  Bf16* const gated = pass.take_activations(pass.matrix(down_).columns);
  pass.run(LinearOp{.input = hidden,
                    .rows = pass.rows(),
                    .norm = input_norm,
                    .weight = pass.matrix(gate_up_),
                    .bias = pass.values(gate_up_bias_),
                    .epilogue = Epilogue::kSwiGlu,
                    .output = gated});
  return gated;
}

}  // namespace plimsoll
