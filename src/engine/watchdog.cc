#include "engine/watchdog.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/seconds.h"

namespace plimsoll {
namespace {

std::string describe_stall(Watchdog::Work work, std::string_view device_name) {
  switch (work) {
    case Watchdog::Work::kStep:
      return fmt::format("a step on {} has been running", device_name);
    case Watchdog::Work::kWaking:
      return fmt::format("waking on {} has made no progress", device_name);
    case Watchdog::Work::kFallingAsleep:
      return fmt::format("the engine has been falling asleep on {}", device_name);
    case Watchdog::Work::kUpkeep:
      break;
  }
  return fmt::format("the engine on {} has been held up between two steps", device_name);
}

}  // namespace

void Watchdog::begin(Work work) {
  working_since_ = Clock::now();
  work_ = work;
  if (work == Work::kWaking || work == Work::kFallingAsleep) preparing_since_ = kNever;
}

void Watchdog::end_turn() {
  working_since_ = kNever;
  preparing_since_ = std::exchange(is_only_preparing_, false)
                         ? std::min(preparing_since_.load(), Clock::now())
                         : kNever;
}

std::optional<std::string> Watchdog::problem(double stall_seconds,
                                             std::string_view device_name) const {
  if (const double seconds = seconds_since(working_since_); seconds >= stall_seconds) {
    return fmt::format("{} for {:.0f} s, longer than --stall-timeout",
                       describe_stall(work_, device_name), seconds);
  }
  if (const double seconds = seconds_since(preparing_since_); seconds >= stall_seconds) {
    return fmt::format(
        "no request has advanced for {:.0f} s, longer than --stall-timeout: they wait for an "
        "image to be decoded, an output format to be prepared or memory to be mapped",
        seconds);
  }
  return std::nullopt;
}

}  // namespace plimsoll
