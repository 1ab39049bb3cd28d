#pragma once

// Cuts a model's declaration down to what one rank holds.

#include <optional>
#include <string>

#include "models/model_spec.h"

namespace plimsoll {

// Why the split does not divide the model, as words that can follow "since".
std::optional<std::string> find_misfit(const ModelSpec& model, const Split& split);

// Tensors keep their ids, and their formats unless ranks cut through published groups. Those of
// other stages become kAbsent, and have no sources. Every layer's cache has the rank's own heads.
// The split divides the model.
ModelSpec shard_of(ModelSpec model, const Shard& shard);

// Whether a rank holds a published matrix in bf16, because its columns are cut in a way that the
// codes cannot take: out of act-order, or inside a block of FP8 weights.
bool is_decoded_by_cut(const TensorSpec& whole, const TensorSpec& part);

// With the sources of each matrix of experts as one. It gives the same sizes, whole or in shards,
// and is quick to copy, but cannot be loaded.
ModelSpec outline_of(ModelSpec model);

}  // namespace plimsoll
