#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace plimsoll::simulation {

// How often each thing worth testing has happened.
using Tally = std::map<std::string, int64_t>;

// Drives a Scheduler through one random history, as the step loop would, and audits every step.
// Throws std::logic_error at the first broken promise.
void simulate(uint64_t seed, Tally& tally);

}  // namespace plimsoll::simulation
