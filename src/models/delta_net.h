#pragma once

#include <string>

#include "models/blocks.h"

namespace plimsoll {

// Gated DeltaNet, which stands where attention would, and keeps a state of fixed size.
class DeltaNet {
 public:
  // Also declares the layer's cache, so layers are constructed in order.
  DeltaNet(ModelSpec& spec, const std::string& prefix, const DeltaShape& shape, float epsilon);

  std::vector<TensorId> input_matrices() const { return {qkvz_, gates_}; }

  void run(Pass& pass, const RmsNorm& input_norm, Bf16* hidden) const;

 private:
  int layer_;
  TensorId qkvz_;
  TensorId gates_;
  TensorId taps_;
  TensorId decay_logs_;
  TensorId decay_biases_;
  TensorId output_;
  NormWeight norm_;
};

}  // namespace plimsoll
