#pragma once

#include <string>
#include <string_view>

namespace plimsoll::tokenizing {

// Rewrites an Oniguruma pattern so that PCRE2 matches the same text. Throws an Error that names
// any construct that the two read differently and that has no rewriting here.
std::string translate_regex(std::string_view source);

}  // namespace plimsoll::tokenizing
