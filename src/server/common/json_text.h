#pragma once

// Replies are written straight as text: a tree of them would take ten times the memory.

#include <cstdint>
#include <string>
#include <string_view>

namespace plimsoll {

// The most that one byte becomes inside a JSON string.
inline constexpr int kMaxEscapedBytes = 6;

// `bytes` with U+FFFD for whatever is not UTF-8.
std::string to_valid_utf8(std::string_view bytes);

// The inside of a JSON string, with U+FFFD for whatever is not UTF-8.
void append_escaped(std::string_view bytes, std::string& out);
// The same, in quotes.
void append_string(std::string_view bytes, std::string& out);
std::string json_string(std::string_view bytes);

void append_integer(int64_t value, std::string& out);
// JSON has no infinity or NaN, so those become -9999.0, as in OpenAI's API.
void append_logprob(float value, std::string& out);

// A comma, unless `index` is that of the first element.
void append_separator(size_t index, std::string& out);

// At most `max_bytes` of `text`, not ending inside a character.
std::string_view utf8_prefix(std::string_view text, size_t max_bytes);

int64_t count_characters(std::string_view valid_utf8);

}  // namespace plimsoll
