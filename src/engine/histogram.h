#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

namespace plimsoll {

// Counts values in fixed buckets. It owns no heap memory, so a copy is a snapshot.
struct Histogram {
  static constexpr size_t kMaxBounds = 22;

  // `upper_bounds` rise, and outlive the histogram.
  template <size_t Count>
  explicit Histogram(const std::array<double, Count>& upper_bounds) : bounds(upper_bounds) {
    static_assert(Count <= kMaxBounds);
  }

  void observe(double value) {
    ++counts[std::ranges::lower_bound(bounds, value) - bounds.begin()];
    ++count;
    sum += value;
  }

  // With the same bounds.
  Histogram& operator+=(const Histogram& more) {
    for (size_t bucket = 0; bucket < counts.size(); ++bucket) counts[bucket] += more.counts[bucket];
    count += more.count;
    sum += more.sum;
    return *this;
  }

  std::span<const double> bounds;
  std::array<int64_t, kMaxBounds + 1> counts{};  // of each bucket alone; one more has no bound
  int64_t count = 0;
  double sum = 0;
};

}  // namespace plimsoll
