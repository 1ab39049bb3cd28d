#pragma once

// What a seed decides: the shape of the engine, and the requests that come.

#include "engine/script.h"
#include "runner/runner_shape.h"

namespace plimsoll::simulation {

// The same on every platform, which the standard distributions are not.
class Dice {
 public:
  explicit Dice(uint64_t seed) : state_(seed) {}

  int between(int lowest, int highest);
  bool one_in(int count) { return between(1, count) == 1; }

 private:
  uint64_t state_;
};

struct Scenario {
  RunnerShape shape;
  int max_model_len = 0;
  int steps_in_flight = 1;
  bool shares_prefixes = true;
  SnapshotSpacing spacing;
  int64_t floor_bytes = 0;  // the top scratch, and one longest sequence's slabs in each group
};

Scenario roll_scenario(Dice& dice);

// One request's choices, with ids that follow those of `earlier`, whose tokens it may start with.
std::vector<Script> roll_request(Dice& dice, const Scenario& scenario,
                                 const std::vector<const Script*>& earlier);

}  // namespace plimsoll::simulation
