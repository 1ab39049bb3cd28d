#pragma once

// Which coded format holds a published quantised matrix with no loss.

#include <optional>
#include <span>

#include "checkpoint/quantisation.h"
#include "models/model_spec.h"

namespace plimsoll {

// The module that a source is the weight of, unless it is a vector.
std::optional<Module> module_of(const TensorSpec& tensor, const TensorSource& source);

// Sets the tensor's format and what goes with it, given each source's coding. Where no one coded
// format holds them all, the tensor is bf16.
void adopt_codings(TensorSpec& tensor, std::span<const std::optional<Coding>> codings);

// The same for every matrix, from the config alone.
void adopt_quantisation(ModelSpec& model, Quantisation quantisation);

}  // namespace plimsoll
