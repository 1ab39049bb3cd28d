#pragma once

#include <optional>
#include <string_view>

namespace plimsoll {

// For a route that vLLM has and we lack: what is missing, and what to do instead.
std::optional<std::string_view> why_absent(std::string_view path);

}  // namespace plimsoll
