#pragma once

#include <functional>

#include "checkpoint/safetensors.h"
#include "runner/weights.h"

namespace plimsoll {

// Throws an Error that names the tensor and the file if a declared tensor is absent, or has the
// wrong shape or type. Warns of tensors that the model does not use.
void check_checkpoint(const ModelSpec& model, const Safetensors& checkpoint);

// Whether both tensors are stored and are not the same, judged from slices all through them.
bool contradicts(const Safetensors& checkpoint, const TensorTie& tie);

// The host memory that fill_weights() takes while it runs.
int64_t loader_staging_bytes(const DeviceTraits& traits);

// Streams a checked checkpoint in, on several threads, each through one small buffer.
void fill_weights(Device& device, const Claim& host_claim, const ModelSpec& model,
                  const Weights& weights, const Safetensors& checkpoint,
                  const std::function<bool()>& is_cancelled);

}  // namespace plimsoll
