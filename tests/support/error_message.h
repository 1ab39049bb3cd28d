#pragma once

#include <string>

#include "base/error.h"

namespace plimsoll {

// The message of the Error that `action` throws, for EXPECT_THAT(..., HasSubstr(...)).
template <typename Action>
std::string error_message(Action&& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

}  // namespace plimsoll
