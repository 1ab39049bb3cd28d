#pragma once

#include <optional>
#include <span>
#include <string_view>

namespace plimsoll {

// The name that `typed` is most likely a slip for, if any is near: a few letters wrong, missing,
// added or swapped, the fewer the shorter the name. Case, dashes and underscores do not count.
std::optional<std::string_view> near_miss(std::string_view typed,
                                          std::span<const std::string_view> names);

}  // namespace plimsoll
