#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace plimsoll::image {

// ASCII letters only.
std::string lower_case(std::string_view text);

// The byte that a "%2F" at the start of `text` stands for.
std::optional<char> percent_escape(std::string_view text);

// A caller's text as a message can show it: short, and in printable ASCII.
std::string excerpt(std::string_view text);

}  // namespace plimsoll::image
