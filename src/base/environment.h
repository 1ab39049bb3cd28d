#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace plimsoll {

// An empty variable counts as unset.
inline std::optional<std::string> environment_variable(const char* name) {
  const char* const value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

}  // namespace plimsoll
