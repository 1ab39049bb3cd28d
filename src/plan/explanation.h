#pragma once

// A plan's sentences.

#include "plan/fitter.h"

namespace plimsoll {

// Given a plan's figures, and its arrangement with the smallest step: adds the decisions and the
// warnings, or the refusal.
void explain(const Fitter& fitter, const Trial& smallest, Plan& plan);

}  // namespace plimsoll
