#pragma once

// Text as editors save it.

#include <string>
#include <string_view>

namespace plimsoll {

std::string_view without_byte_order_mark(std::string_view text);
std::string with_unix_line_endings(std::string_view source);

// From the JSON library's message: the place and the fault, briefly, and the slip that usually
// causes it.
std::string describe_json_error(std::string_view library_message);

}  // namespace plimsoll
