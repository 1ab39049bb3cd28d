#pragma once

// An arrangement, run dry on every rank with steps of one size.

#include <memory>
#include <optional>
#include <vector>

#include "plan/arrangement.h"
#include "plan/planner.h"

namespace plimsoll {

struct ProcessTrial {
  std::shared_ptr<const Model> model;  // its shard; null for the leader
  Footprint footprint;
  Needs needs;
};

struct Trial {
  Arrangement arrangement;
  std::vector<ProcessTrial> ranks;  // of one replica, or the one process that there is
  std::optional<ProcessTrial> leader;

  // The rank that needs most of its device, and the one that needs most of the host.
  const ProcessTrial& fullest() const;
  const ProcessTrial& fullest_on_host() const;
  int64_t device_bytes() const { return fullest().needs.device.total_bytes; }
  // The process that takes the requests.
  const ProcessTrial& front() const { return leader ? *leader : ranks.front(); }
};

// Ranks whose shards have the same sizes are run once.
Trial run_trial(const PlanRequest& request, const Arrangement& arrangement, int step_rows,
                int image_tokens);

bool fits_pools(const PlanRequest& request, const Trial& trial);

// They all have the same slabs.
struct Budgets {
  std::vector<Budget> ranks;
  std::optional<Budget> leader;
  int64_t steering_bytes = 0;

  const Budget& front() const { return leader ? *leader : ranks.front(); }
};

Budgets share_out(const PlanRequest& request, const Trial& trial);

// The leader's peak.
PoolBytes greatest_leader_needs(const PlanRequest& request, const Trial& trial,
                                const Budgets& budgets);

}  // namespace plimsoll
