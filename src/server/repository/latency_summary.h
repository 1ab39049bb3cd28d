#pragma once

#include <array>
#include <chrono>
#include <cstdint>

#include "server/repository/repository.h"

namespace plimsoll {

// Quantiles of the last 30 to 60 seconds, within 2.2%, in the same 4 KiB whatever the traffic.
class LatencySummary {
 public:
  using Clock = std::chrono::steady_clock;

  void add(std::chrono::nanoseconds latency, Clock::time_point now);
  QuantilesUs quantiles(Clock::time_point now) const;

 private:
  static constexpr int kBucketsPerOctave = 16;
  static constexpr int kBucketCount = 32 * kBucketsPerOctave;  // from 1 µs to over an hour

  struct Period {
    int64_t number = -2;
    std::array<uint32_t, kBucketCount> counts{};
  };

  std::array<Period, 2> periods_;
};

}  // namespace plimsoll
