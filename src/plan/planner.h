#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plan/arrangement.h"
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
  Surroundings around;  // with ranks, that of each
  // Asked only for a refusal.
  std::function<LimitNote()> device_limit = [] { return LimitNote(); };
  std::function<LimitNote()> host_limit = device_limit;
  // With ranks: the process that steers them. It has no device, but the text, the requests and
  // the images.
  std::optional<Surroundings> leader;
  std::function<LimitNote()> leader_limit = host_limit;
  std::vector<std::string> rank_devices;  // what each rank computes on, replica by replica
};

struct Fit {
  Plan plan;
  // With ranks, the leader's. Its shape is then the scheduler's, in which each tier of scratch has
  // the most that any rank needs for it, and its decoding_bytes are for each replica.
  Budget budget;
  std::shared_ptr<const Model>
      model;  // with its tensors in the chosen formats and places; null with ranks
  Arrangement arrangement;
  // Those of one replica. Their shapes have the leader's limits and slabs. Only the first stage has
  // the tiers that are for images alone.
  std::vector<Budget> rank_budgets;
  // Of the leader's floor, for each replica: the scheduler's lists for all of its slabs, and a Step
  // with its message.
  int64_t steering_bytes = 0;
};

// Adapts the model to the limits, least loss first. A model that does not fit is a result, with the
// figures of the arrangement that came nearest.
Fit fit_model(const PlanRequest& request);

// The same, but only the figures, which takes a fraction of the time.
PlanSummary summarise_fit(const PlanRequest& request);

}  // namespace plimsoll
