#pragma once

// The ways to spread a model over some GPUs.

#include <string>
#include <vector>

#include "models/model_spec.h"
#include "plan/plan.h"

namespace plimsoll {

// All that take so many ranks, whether or not they divide the model.
std::vector<Split> splits_of(const ModelSpec& model, int ranks);

// Throws for a split that does not divide the model, with those that do.
void check_split(const std::string& model_name, const ModelSpec& model, const Split& split);

// "--tensor-parallel-size 4 --pipeline-parallel-size 2". Empty for one rank.
std::string split_flags(const Split& split);

// The one that loses less. Among equals: room for a few requests in each replica, then more
// replicas, then fewer stages, then more requests.
bool is_better(const SplitSummary& one, const SplitSummary& other);

}  // namespace plimsoll
