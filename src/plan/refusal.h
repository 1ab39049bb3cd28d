#pragma once

#include <string>

#include "plan/fitter.h"

namespace plimsoll {

// Why a plan does not fit, and what would make it. `miss` is its arrangement with the smallest
// step.
std::string describe_refusal(const Fitter& fitter, const Trial& miss, const Plan& plan);

}  // namespace plimsoll
