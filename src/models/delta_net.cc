#include "models/delta_net.h"

namespace plimsoll {

DeltaNet::DeltaNet(ModelSpec& spec, const std::string& prefix, const DeltaShape& shape,
                   float epsilon)
    : layer_(spec.layer_count()) {
  const Extent keys{"key heads of linear attention", shape.key_heads, shape.key_size};
  const Extent values{"value heads of linear attention", shape.value_heads, shape.value_size};
  const Extent heads{values.name, shape.value_heads};
  qkvz_ = spec.add_matrix({divided_source(prefix + ".in_proj_qkv.weight", {keys, keys, values}),
                           divided_source(prefix + ".in_proj_z.weight", {values})},
                          spec.hidden_size);
  gates_ = spec.add_matrix({divided_source(prefix + ".in_proj_b.weight", {heads}),
                            divided_source(prefix + ".in_proj_a.weight", {heads})},
                           spec.hidden_size);
  // An error in a decay compounds over every later token, and the matrix is tiny.
  spec.tensors[gates_.index].is_never_quantised = true;
  std::vector<Extent> tap_extents = {keys, keys, values};
  for (Extent& extent : tap_extents) extent.unit_size *= DeltaShape::kTaps;
  TensorSource taps = divided_source(prefix + ".conv1d.weight", tap_extents);
  taps.stored_shape = {shape.convolved_width(), 1, DeltaShape::kTaps};
  taps_ = spec.add_vector({taps});
  decay_logs_ = spec.add_floats(divided_source(prefix + ".A_log", {heads}));
  decay_biases_ = spec.add_floats(divided_source(prefix + ".dt_bias", {heads}));
  norm_ = NormWeight(spec, prefix + ".norm", shape.value_size, {.epsilon = epsilon});
  output_ = spec.add_matrix({{prefix + ".out_proj.weight", spec.hidden_size}}, values);
  spec.caches.push_back({.kind = CacheKind::kState, .state = shape});
}

void DeltaNet::run(Pass& pass, const RmsNorm& input_norm, Bf16* hidden) const {
  const Arena::Scope scope(pass.scratch());
  const DeltaShape& shape = pass.pages(layer_).cache.state;
  Bf16* const qkvz = pass.take_activations(shape.convolved_width() + shape.value_width());
  auto* const gates = pass.scratch().take<float>(int64_t{pass.rows()} * 2 * shape.value_heads);
  Bf16* const recalled = pass.take_activations(shape.value_width());
  pass.run(LinearOp{.input = hidden,
                    .rows = pass.rows(),
                    .norm = input_norm,
                    .weight = pass.matrix(qkvz_),
                    .output = qkvz});
  pass.run(LinearOp{.input = hidden,
                    .rows = pass.rows(),
                    .norm = input_norm,
                    .weight = pass.matrix(gates_),
                    .epilogue = Epilogue::kStoreFloat,
                    .output = gates});
  pass.run(DeltaOp{.qkvz = qkvz,
                   .gates = gates,
                   .rows = pass.rows(),
                   .shape = shape,
                   .taps = pass.values(taps_),
                   .decay_logs = pass.values<float>(decay_logs_),
                   .decay_biases = pass.values<float>(decay_biases_),
                   .norm = norm_.in(pass),
                   .cache_group = pass.pages(layer_).cache_group,
                   .pages = pass.pages(layer_).base,
                   .output = recalled});
  BlockSum sum(pass, hidden, pass.matrix(output_).rows);
  sum.add_product(recalled, output_);
  sum.finish();
}

}  // namespace plimsoll
