#pragma once

#include <cstdint>

namespace plimsoll {

// A pool as it is seen from outside the ledger.
class UsageProbe {
 public:
  virtual ~UsageProbe() = default;

  // What this process holds: its resident set, or the driver's figure for it.
  virtual int64_t process_bytes() const = 0;
  // What any process could still take.
  virtual int64_t free_bytes() const = 0;
};

}  // namespace plimsoll
