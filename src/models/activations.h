#pragma once

// Which matrices meet activations that are rounded to FP8, when that is asked for.

#include "models/model_spec.h"

namespace plimsoll {

// Throws unless a quantised checkpoint's layers are in FP8, with one scale for each row.
void check_fp8_activations_suit(const ModelSpec& model, const Quantisation& checkpoint);

// Marks the layers' FP8 matrices. Set formats first. Experts always meet bf16 activations.
void round_activations_to_fp8(ModelSpec& model);

}  // namespace plimsoll
