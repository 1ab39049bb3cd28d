#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>

namespace plimsoll {

// "45% of 14.19 GiB, 98.2 MiB/s, 1m 21s left". A rate of 0 leaves out the last two parts.
std::string describe_progress(int64_t done_bytes, int64_t total_bytes, double bytes_per_second);

// Shows on standard error how far a transfer has come: a bar on a terminal, and otherwise a log
// line now and then. A transfer that ends quickly shows nothing. Any thread may call it.
class ProgressBar {
 public:
  ProgressBar(std::string label, int64_t total_bytes);
  // Erases the bar.
  ~ProgressBar();

  void advance(int64_t bytes);
  // Moves the bar without counting towards the rate: for bytes found in place or thrown away.
  void jump(int64_t bytes);

 private:
  using Clock = std::chrono::steady_clock;

  void show(Clock::time_point now);

  const std::string label_;
  const int64_t total_bytes_;
  const bool on_terminal_;
  const Clock::time_point start_ = Clock::now();
  std::mutex mutex_;
  Clock::time_point last_shown_ = start_;
  int64_t done_bytes_ = 0;
  int64_t transferred_bytes_ = 0;
};

}  // namespace plimsoll
