#pragma once

#include <span>
#include <string>

namespace plimsoll::ranks {

// The whole life of a rank's process: it obeys its leader until either ends. `arguments` are the
// program's, from "rank" on. It returns at once if they are not a leader's.
void serve_if_rank(std::span<const std::string> arguments);

}  // namespace plimsoll::ranks
