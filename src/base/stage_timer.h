#pragma once

#include <chrono>
#include <string_view>

#include "base/log.h"
#include "base/seconds.h"

namespace plimsoll {

// Logs, for debugging, how long each stage of a longer task took.
class StageTimer {
 public:
  void finished(std::string_view stage) {
    const auto now = std::chrono::steady_clock::now();
    log_debug("{}: {:.3f} s", stage, to_seconds(now - start_));
    start_ = now;
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace plimsoll
