#pragma once

// Which device each rank gets, and its limits there.

#include <memory>
#include <string>
#include <vector>

#include "engine/machine.h"

namespace plimsoll {

// A limit that was given holds for each process. What is merely free is shared out among the
// processes that use it, and so are the CPU's threads.
struct RankPlacement {
  std::vector<RuntimeOptions> processes;  // replica by replica, with every limit set
  std::vector<std::string> devices;       // their names
  bool shares_gpus = false;
  std::unique_ptr<Sizing> sizing;
  Surroundings around;  // the tightest rank's, with the allowances for foreign bytes
  int64_t leader_host_limit_bytes = 0;
  std::vector<std::string> warnings;
};

// `machine` is the leader's, from `options`. Throws if there are too few GPUs or they are of
// different kinds, unless they are only assumed.
RankPlacement place_ranks(const Machine& machine, const RuntimeOptions& options,
                          const Split& split);

}  // namespace plimsoll
