#pragma once

// Which format each tensor gets when a 16-bit checkpoint is quantised at load.

#include "models/model_spec.h"

namespace plimsoll {

enum class Precision { kInt8, kFp8, kInt4 };

// At kInt4, the most sensitive matrices get 8 bits as far as this average allows.
inline constexpr int kMostInt4BitsPerWeight = 5;

// Sets the format of every matrix, whatever it was. Set placements first: a table that is only
// indexed stays in bf16 on the host, and gets 8 bits on the device. Nothing else depends on them.
void set_precision(ModelSpec& model, Precision precision);

// Codes and scales, averaged over every matrix that is multiplied.
double bits_per_weight(const ModelSpec& model);

}  // namespace plimsoll
