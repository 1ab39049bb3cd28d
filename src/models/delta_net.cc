#include "models/delta_net.h"

namespace plimsoll {

DeltaNet::DeltaNet(ModelSpec& spec, const std::string& prefix, const DeltaShape& shape,
                   float epsilon)
    : layer_(spec.layer_count()), shape_(shape) {
  const int channels = shape.convolved_width();
  const int heads = shape.value_heads;
  qkvz_ = spec.add_matrix({{prefix + ".in_proj_qkv.weight", channels},
                           {prefix + ".in_proj_z.weight", shape.value_width()}},
                          spec.hidden_size, ShardAxis::kRows);
  gates_ = spec.add_matrix(
      {{prefix + ".in_proj_b.weight", heads}, {prefix + ".in_proj_a.weight", heads}},
      spec.hidden_size, ShardAxis::kRows);
  // An error in a decay compounds over every later token, and the matrix is tiny.
  spec.tensors[gates_.index].is_never_quantised = true;
  taps_ = spec.add_vector({{.name = prefix + ".conv1d.weight",
                            .rows = channels * DeltaShape::kTaps,
                            .stored_shape = {channels, 1, DeltaShape::kTaps}}},
                          ShardAxis::kRows);
  decay_logs_ = spec.add_floats({prefix + ".A_log", heads}, ShardAxis::kRows);
  decay_biases_ = spec.add_floats({prefix + ".dt_bias", heads}, ShardAxis::kRows);
  norm_ = NormWeight(spec, prefix + ".norm", shape.value_size, {.epsilon = epsilon});
  output_ = spec.add_matrix({{prefix + ".out_proj.weight", spec.hidden_size}}, shape.value_width(),
                            ShardAxis::kColumns);
  spec.caches.push_back({.kind = CacheKind::kState, .state = shape});
}

void DeltaNet::run(Pass& pass, const RmsNorm& input_norm, Bf16* hidden) const {
  const Arena::Scope scope(pass.scratch());
  Bf16* const qkvz = pass.take_activations(shape_.convolved_width() + shape_.value_width());
  auto* const gates = pass.scratch().take<float>(int64_t{pass.rows()} * 2 * shape_.value_heads);
  Bf16* const recalled = pass.take_activations(shape_.value_width());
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
                   .shape = shape_,
                   .taps = pass.values(taps_),
                   .decay_logs = pass.values<float>(decay_logs_),
                   .decay_biases = pass.values<float>(decay_biases_),
                   .norm = norm_.in(pass),
                   .cache_group = pass.pages(layer_).cache_group,
                   .pages = pass.pages(layer_).base,
                   .output = recalled});
  pass.run(LinearOp{.input = recalled,
                    .rows = pass.rows(),
                    .weight = pass.matrix(output_),
                    .epilogue = Epilogue::kAdd,
                    .output = hidden});
}

}  // namespace plimsoll
