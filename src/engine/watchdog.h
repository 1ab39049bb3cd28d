#pragma once

#include <atomic>
#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace plimsoll {

// Tells other threads that the step loop is getting nowhere: because one piece of its work does not
// end, or because it goes round and round without computing.
class Watchdog {
 public:
  enum class Work { kStep, kWaking, kFallingAsleep, kUpkeep };

  // Also for each sign of progress in the same work.
  void begin(Work work);
  // This turn has requests, but only waits for their inputs or changes memory for them.
  void note_only_preparing() { is_only_preparing_ = true; }
  // Until the next begin(), the loop may wait for as long as it likes.
  void end_turn();

  // Any thread may ask.
  std::optional<std::string> problem(double stall_seconds, std::string_view device_name) const;

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  std::atomic<Work> work_ = Work::kUpkeep;
  std::atomic<Clock::time_point> working_since_ = kNever;
  std::atomic<Clock::time_point> preparing_since_ = kNever;
  bool is_only_preparing_ = false;
};

}  // namespace plimsoll
