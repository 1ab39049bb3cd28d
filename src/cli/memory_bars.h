#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "cli/terminal.h"
#include "engine/neighbours/neighbours.h"

namespace plimsoll {

struct MemoryBar {
  std::string label;
  std::vector<ListedAccount> accounts;
  int64_t total_bytes = 0;  // it decides the length, and need not be the accounts' sum
};

// The bars on one scale, each stacked by account and crossed by the limit's line, then their
// legend. The lines are indented, and narrower than the terminal.
std::string draw_memory_bars(std::span<const MemoryBar> bars, int64_t limit_bytes,
                             const Terminal& terminal);

}  // namespace plimsoll
