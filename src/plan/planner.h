#pragma once

#include <string>

#include "plan/budget.h"

namespace plimsoll {

struct PlanRequest {
  std::string model_name;
  const Model& model;
  const Sizing& sizing;
  FitOptions options;
  Surroundings around;
  // Lines that say where each limit comes from, and who else holds memory, for a refusal.
  std::string device_limit_note;
  std::string host_limit_note;
};

struct Fit {
  Plan plan;
  Budget budget;
};

// Adapts the model to the limits, least loss first. A model that does not fit is a result, with the
// figures of the smallest arrangement that was allowed.
Fit fit_model(const PlanRequest& request);

}  // namespace plimsoll
