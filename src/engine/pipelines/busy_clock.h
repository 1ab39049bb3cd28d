#pragma once

#include <atomic>
#include <chrono>

#include "base/seconds.h"

namespace plimsoll {

// Lets any thread see how long a worker has been at its present piece of work.
class BusyClock {
 public:
  using Clock = std::chrono::steady_clock;

  class Running {
   public:
    explicit Running(BusyClock& clock) : clock_(clock) { clock_.since_ = Clock::now(); }
    ~Running() { clock_.since_ = kNever; }
    Running(const Running&) = delete;
    Running& operator=(const Running&) = delete;

   private:
    BusyClock& clock_;
  };

  double seconds() const {
    const Clock::time_point since = since_;
    return since == kNever ? 0 : seconds_since(since);
  }

 private:
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  std::atomic<Clock::time_point> since_ = kNever;
};

}  // namespace plimsoll
