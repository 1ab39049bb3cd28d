#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace plimsoll {

// ASCII letters only, whatever the locale.
std::string lower_case(std::string_view text);

// The byte that a "%2F" at the start of `text` stands for.
std::optional<char> percent_escape(std::string_view text);

// "a%2Fb" gives "a/b". A "%" without two hexadecimal digits stays.
std::string percent_decoded(std::string_view text);

}  // namespace plimsoll
