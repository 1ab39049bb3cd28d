#pragma once

#include <string>
#include <string_view>

namespace plimsoll::image {

// A caller's text as a message can show it: short, and in printable ASCII.
std::string excerpt(std::string_view text);

}  // namespace plimsoll::image
