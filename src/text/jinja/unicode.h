#pragma once

// Code points and their classes, as Python sees them.

#include <cstddef>
#include <string>
#include <string_view>

namespace plimsoll::jinja {

inline bool is_continuation_byte(char byte) {
  return (byte & 0xC0) == 0x80;
}

// The start of the next code point, or of the previous one. Safe on bytes that are not UTF-8.
size_t next_boundary(std::string_view bytes, size_t at);
size_t previous_boundary(std::string_view bytes, size_t at);

// U+FFFD where the bytes are not UTF-8.
char32_t code_point_at(std::string_view bytes, size_t at);
std::string encode_utf8(char32_t code);
size_t count_code_points(std::string_view bytes);

// The first code point at or after `at` that is not white space; the end of the last such one.
size_t skip_space(std::string_view bytes, size_t at);
size_t end_without_space(std::string_view bytes);

bool is_space(char32_t code);
bool is_line_break(char32_t code);
bool is_printable(char32_t code);
bool is_letter(char32_t code);
bool is_digit(char32_t code);
bool is_upper(char32_t code);
bool is_lower(char32_t code);

// The code point at `at` in another case, which may take several code points.
std::string upper_at(std::string_view bytes, size_t at);
std::string lower_at(std::string_view bytes, size_t at);
std::string title_at(std::string_view bytes, size_t at);

// The start of `bytes`, short enough for an error message.
std::string excerpt(std::string_view bytes, size_t max_bytes = 80);

}  // namespace plimsoll::jinja
