#include "base/ascii.h"

#include <charconv>
#include <cstdint>

namespace plimsoll {

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::optional<char> percent_escape(std::string_view text) {
  if (text.size() < 3 || text[0] != '%') return std::nullopt;
  uint8_t byte = 0;
  const char* const end = text.data() + 3;
  if (std::from_chars(text.data() + 1, end, byte, 16).ptr != end) return std::nullopt;
  return static_cast<char>(byte);
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    const std::optional<char> escaped = percent_escape(text);
    decoded += escaped.value_or(text[0]);
    text.remove_prefix(escaped ? 3 : 1);
  }
  return decoded;
}

}  // namespace plimsoll
