#include "server/repository/latency_summary.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace plimsoll {
namespace {

int64_t period_of(LatencySummary::Clock::time_point time) {
  return time.time_since_epoch() / std::chrono::seconds(30);
}

}  // namespace

void LatencySummary::add(std::chrono::nanoseconds latency, Clock::time_point now) {
  const int64_t number = period_of(now);
  Period& period = periods_[number % 2];
  if (period.number != number) period = {.number = number};
  const double us = std::max(std::chrono::duration<double, std::micro>(latency).count(), 1.0);
  ++period.counts[std::min(static_cast<int>(std::log2(us) * kBucketsPerOctave), kBucketCount - 1)];
}

QuantilesUs LatencySummary::quantiles(Clock::time_point now) const {
  std::array<int64_t, kBucketCount> up_to{};
  int64_t total = 0;
  for (int bucket = 0; bucket < kBucketCount; ++bucket) {
    for (const Period& period : periods_) {
      if (period.number >= period_of(now) - 1) total += period.counts[bucket];
    }
    up_to[bucket] = total;
  }
  QuantilesUs values;
  std::ranges::transform(kQuantiles, values.begin(), [&](double quantile) {
    if (total == 0) return std::numeric_limits<double>::quiet_NaN();
    const auto rank = static_cast<int64_t>(std::ceil(quantile * static_cast<double>(total)));
    const auto bucket = static_cast<double>(std::ranges::lower_bound(up_to, rank) - up_to.begin());
    return std::round(std::exp2((bucket + 0.5) / kBucketsPerOctave));
  });
  return values;
}

}  // namespace plimsoll
