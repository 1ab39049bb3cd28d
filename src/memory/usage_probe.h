#pragma once

#include <cstdint>
#include <vector>

namespace plimsoll {

struct MemoryHolder {
  int pid = 0;
  int64_t bytes = 0;
};

// A pool as it is seen from outside the ledger.
class UsageProbe {
 public:
  virtual ~UsageProbe() = default;

  // What this process holds: its resident set, or the driver's figure for it.
  virtual int64_t process_bytes() const = 0;
  // What any process could still take.
  virtual int64_t free_bytes() const = 0;
  // The other processes that hold memory, as far as the system tells.
  virtual std::vector<MemoryHolder> other_holders() const = 0;
};

}  // namespace plimsoll
