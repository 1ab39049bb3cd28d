#pragma once

// Which device each rank gets, and its limits there.

#include <functional>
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
  Surroundings around;  // the tightest rank's, with the allowances for foreign bytes. What
                        // collectives take of the host is part of the program.
  int64_t leader_host_limit_bytes = 0;
  // For a refusal. They look for who holds memory, which takes a moment.
  std::function<LimitNote()> device_limit_note;
  std::function<LimitNote()> host_limit_note;
  std::function<LimitNote()> leader_limit_note;
  std::vector<std::string> assumptions;
  std::vector<std::string> warnings;  // fit_on() adds both to the plan's
};

// `machine` is the leader's, from `options`. Throws if there are too few GPUs or they are of
// different kinds, unless it is for planning: then those that are missing are assumed.
RankPlacement place_ranks(const Machine& machine, const RuntimeOptions& options,
                          const Split& split);

}  // namespace plimsoll
