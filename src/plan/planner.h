#pragma once

#include <functional>
#include <string>

#include "plan/budget.h"

namespace plimsoll {

// Where a limit comes from, for a refusal.
struct LimitNote {
  std::string origin;  // with a line for each other process that holds memory
  std::string flag;    // that set it; empty when it is what is free
};

struct PlanRequest {
  std::string model_name;
  const Model& model;
  const Sizing& sizing;
  FitOptions options;
  Surroundings around;
  // Asked only for a refusal.
  std::function<LimitNote()> device_limit = [] { return LimitNote(); };
  std::function<LimitNote()> host_limit = device_limit;
};

struct Fit {
  Plan plan;
  Budget budget;
};

// Adapts the model to the limits, least loss first. A model that does not fit is a result, with the
// figures of the smallest arrangement that was allowed.
Fit fit_model(const PlanRequest& request);

}  // namespace plimsoll
