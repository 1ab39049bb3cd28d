#pragma once

#include <functional>

#include "checkpoint/safetensors.h"
#include "runner/weights.h"

namespace plimsoll {

// The host memory that fill_weights() takes while it runs.
int64_t loader_staging_bytes(const DeviceTraits& traits);

// Streams a checkpoint in, on several threads, each through one small buffer. `model` is from
// match_checkpoint(), but may have other formats for the tensors that are not repacked. A value
// that cannot be stored throws an Error that names the tensor and the file.
void fill_weights(Device& device, const Claim& host_claim, const ModelSpec& model,
                  const Weights& weights, const Safetensors& checkpoint,
                  const std::function<bool()>& is_cancelled);

}  // namespace plimsoll
