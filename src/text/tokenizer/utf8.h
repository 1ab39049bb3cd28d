#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace plimsoll::tokenizing {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

struct Character {
  char32_t code;
  size_t bytes;
};

constexpr bool is_continuation(char byte) {
  return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U;
}

// `text` must be valid UTF-8, with a character that starts at `offset`.
inline Character character_at(std::string_view text, size_t offset) {
  const auto lead = static_cast<unsigned char>(text[offset]);
  if (lead < 0x80) return {lead, 1};
  const size_t bytes = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  char32_t code = lead & (0x7FU >> bytes);
  for (size_t i = 1; i < bytes; ++i) code = (code << 6) | (text[offset + i] & 0x3FU);
  return {code, bytes};
}

// The character that ends at `offset`.
inline Character character_before(std::string_view text, size_t offset) {
  do {
    --offset;
  } while (is_continuation(text[offset]));
  return character_at(text, offset);
}

std::string to_utf8(char32_t code);

struct Utf8Prefix {
  size_t valid_bytes;
  // The bytes after those that one U+FFFD stands for; 0 if the whole text is valid.
  size_t broken_bytes;
  // Whether they end the text, and more bytes could make a character of them.
  bool unfinished;
};

Utf8Prefix scan_utf8(std::string_view bytes);

// Throws an Error that names `what` and the position of the first bad byte.
void require_utf8(std::string_view bytes, std::string_view what);

// Unicode's White_Space property.
bool is_white_space(char32_t code);
// A word character as Unicode's guide to regular expressions (UTS #18) defines it.
bool is_word_character(char32_t code);

// The offset after the white space that starts at `offset`.
size_t skip_white_space(std::string_view text, size_t offset);
// The start of the white space that ends at `offset`, but no less than `floor`.
size_t skip_white_space_backwards(std::string_view text, size_t offset, size_t floor);

}  // namespace plimsoll::tokenizing
