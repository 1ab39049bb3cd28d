#pragma once

// Holds a model, made from its config alone, against the checkpoint's headers.

#include <memory>
#include <optional>

#include "checkpoint/quantised_tensor.h"
#include "models/model.h"

namespace plimsoll {

// Returns `model`, which is make_model(config), corrected where the headers say otherwise: of
// names, of a tied head, or of which tensors are quantised. The caller then has to plan again.
// Throws an Error that names the tensor and the file if a declared tensor is absent, or has the
// wrong shape or type. Logs what the checkpoint has that is not used.
std::shared_ptr<const Model> match_checkpoint(std::shared_ptr<const Model> model,
                                              const Config& config, const Safetensors& checkpoint);

// None if the source is stored unquantised.
std::optional<QuantisedTensor> find_quantised(const ModelSpec& model, const TensorSpec& tensor,
                                              const TensorSource& source,
                                              const Safetensors& checkpoint);

}  // namespace plimsoll
