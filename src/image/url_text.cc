#include "image/url_text.h"

#include <fmt/core.h>

#include <charconv>
#include <cstdint>

namespace plimsoll::image {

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

std::string excerpt(std::string_view text) {
  constexpr size_t kMostLetters = 160;
  std::string shown;
  for (const char letter : text) {
    if (shown.size() >= kMostLetters) return shown + "...";
    const bool is_plain = letter >= ' ' && letter <= '~';
    shown += is_plain ? std::string(1, letter) : fmt::format("%{:02X}", letter & 0xff);
  }
  return shown;
}

}  // namespace plimsoll::image
