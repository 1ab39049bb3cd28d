#pragma once

#include <cstdint>

namespace plimsoll {

// What operator new has handed out since the meter was made, with malloc's own overhead.
// One meter at a time, on one thread.
class HeapMeter {
 public:
  HeapMeter();

  int64_t held_bytes() const;
  int64_t peak_bytes() const;

 private:
  int64_t start_bytes_;
};

}  // namespace plimsoll
