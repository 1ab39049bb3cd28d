#pragma once

// Cuts a model's declaration down to what one rank holds.

#include <optional>
#include <string>

#include "models/model_spec.h"

namespace plimsoll {

// Why the split does not divide the model, as words that can follow "since".
std::optional<std::string> find_misfit(const ModelSpec& model, const Split& split);

// Tensors keep their ids and formats. Those of other stages become kAbsent, and have no sources.
// Every layer's cache has the rank's own heads. The split divides the model.
ModelSpec shard_of(ModelSpec model, const Shard& shard);

}  // namespace plimsoll
