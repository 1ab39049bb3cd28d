#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace plimsoll::tokenizing {

// Byte-level vocabularies spell each byte as one printable character, a space as "Ġ".
// All of those characters lie below this code.
inline constexpr char32_t kByteAlphabetEnd = 0x144;

std::string spell_bytes(std::string_view bytes);

// Nothing if `spelling` holds a character from outside the alphabet.
std::optional<std::string> unspell_bytes(std::string_view spelling);

}  // namespace plimsoll::tokenizing
