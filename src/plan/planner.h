#pragma once

#include <functional>
#include <memory>
#include <string>

#include "plan/budget.h"

namespace plimsoll {

// Where a limit comes from, for a refusal.
struct LimitNote {
  std::string origin;
  std::string flag;     // that set it; empty when it is what is free
  std::string holders;  // indented lines on who else holds memory
};

struct PlanRequest {
  std::string model_name;
  std::shared_ptr<const Model> model;  // as its checkpoint has it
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
  std::shared_ptr<const Model> model;  // with its tensors in the chosen formats and places
};

// Adapts the model to the limits, least loss first. A model that does not fit is a result, with the
// figures of the arrangement that came nearest.
Fit fit_model(const PlanRequest& request);

}  // namespace plimsoll
