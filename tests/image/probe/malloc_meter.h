#pragma once

#include <cstdint>

namespace plimsoll {

// The most that malloc has held since the meter was made, for C libraries too. One at a time.
class MallocMeter {
 public:
  MallocMeter();

  int64_t peak_bytes() const;

 private:
  int64_t start_bytes_;
};

}  // namespace plimsoll
