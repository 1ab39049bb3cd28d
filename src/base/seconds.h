#pragma once

#include <chrono>

namespace plimsoll {

inline double to_seconds(std::chrono::duration<double> duration) {
  return duration.count();
}

inline double seconds_since(std::chrono::steady_clock::time_point start) {
  return to_seconds(std::chrono::steady_clock::now() - start);
}

}  // namespace plimsoll
