#pragma once

#include <random>

#include "cli/workload.h"
#include "engine/engine.h"

namespace plimsoll {

// Sends greedy requests whose prompts never repeat, so the prefix cache cannot help.
class WorkloadClient {
 public:
  WorkloadClient(Engine& engine, uint64_t seed);

  // From the first submission to the last token. Throws unless every token arrives.
  double seconds_for(const Workload& workload);

 private:
  Request make_request(const Workload& workload);

  Engine& engine_;
  std::mt19937_64 random_;
  std::uniform_int_distribution<TokenId> any_token_;
};

}  // namespace plimsoll
