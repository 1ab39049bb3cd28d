#pragma once

#include <string>
#include <string_view>

#include "base/error.h"

namespace plimsoll {

// The refusal of a request that has not begun, so that it can be sent again after waking.
inline constexpr std::string_view kAsleepMessage =
    "the engine has been put to sleep; wake it with wake_up() or POST /wake_up";

inline Error asleep_error() {
  return {ErrorKind::kUnavailable, std::string(kAsleepMessage)};
}

// Also when the prompt's place in a batch has been put in front.
inline bool is_asleep_error(ErrorKind kind, std::string_view message) {
  return kind == ErrorKind::kUnavailable && message.ends_with(kAsleepMessage);
}

}  // namespace plimsoll
