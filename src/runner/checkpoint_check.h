#pragma once

// Holds a model, made from its config alone, against the checkpoint's headers.

#include <memory>
#include <optional>

#include "checkpoint/quantised_tensor.h"
#include "models/model.h"

namespace plimsoll {

// Returns `model`, which is make_model(config), or another where the headers say otherwise: of a
// tied head, or of which tensors are quantised. The caller then has to plan again. Throws an Error
// that names the tensor and the file if a declared tensor is absent, or has the wrong shape or
// type. Logs what the checkpoint has that is not used.
std::unique_ptr<Model> match_checkpoint(std::unique_ptr<Model> model, const Config& config,
                                        const Safetensors& checkpoint);

// None if the source is stored unquantised.
std::optional<QuantisedTensor> find_quantised(const ModelSpec& model, const TensorSpec& tensor,
                                              const TensorSource& source,
                                              const Safetensors& checkpoint);

}  // namespace plimsoll
