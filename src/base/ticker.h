#pragma once

#include <chrono>
#include <functional>
#include <thread>

namespace plimsoll {

// A thread that calls `tick` after each period, until this ends. `tick` must not throw.
class Ticker {
 public:
  Ticker(std::chrono::milliseconds period, std::function<void()> tick);

 private:
  std::jthread thread_;
};

}  // namespace plimsoll
