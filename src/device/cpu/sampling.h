#pragma once

#include <span>

#include "device/batch.h"

namespace plimsoll::cpu {

// Draws a token at a temperature above 0. `best` has the largest logit, which is finite. `gaps` is
// scratch for one float a token, and may be the logits themselves.
TokenId draw_token(std::span<const float> logits, TokenId best, const Pick& pick, float* gaps);

}  // namespace plimsoll::cpu
