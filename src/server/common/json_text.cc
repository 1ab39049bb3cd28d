#include "server/common/json_text.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/json_escape.h"
#include "text/tokenizer/utf8.h"

namespace plimsoll {
namespace {

template <typename Append>
void for_each_valid_run(std::string_view bytes, Append append) {
  while (!bytes.empty()) {
    const tokenizing::Utf8Prefix prefix = tokenizing::scan_utf8(bytes);
    append(bytes.substr(0, prefix.valid_bytes));
    if (prefix.broken_bytes > 0) append(tokenizing::kReplacementCharacter);
    bytes.remove_prefix(prefix.valid_bytes + prefix.broken_bytes);
  }
}

// Clients that split a stream with Python's splitlines() would end an event at these.
void append_escaped_run(std::string_view text, std::string& out) {
  static constexpr std::pair<std::string_view, std::string_view> kLineBreaks[] = {
      {"\xC2\x85", "\\u0085"}, {"\xE2\x80\xA8", "\\u2028"}, {"\xE2\x80\xA9", "\\u2029"}};
  while (!text.empty()) {
    const auto* line_break = std::ranges::find_if(
        kLineBreaks, [&](const auto& entry) { return text.starts_with(entry.first); });
    if (line_break != std::end(kLineBreaks)) {
      out += line_break->second;
      text.remove_prefix(line_break->first.size());
    } else {
      append_json_escaped(text.front(), out);
      text.remove_prefix(1);
    }
  }
}

}  // namespace

std::string to_valid_utf8(std::string_view bytes) {
  std::string text;
  for_each_valid_run(bytes, [&](std::string_view run) { text += run; });
  return text;
}

void append_escaped(std::string_view bytes, std::string& out) {
  for_each_valid_run(bytes, [&](std::string_view run) { append_escaped_run(run, out); });
}

void append_string(std::string_view bytes, std::string& out) {
  out += '"';
  append_escaped(bytes, out);
  out += '"';
}

std::string json_string(std::string_view bytes) {
  std::string text;
  append_string(bytes, text);
  return text;
}

void append_integer(int64_t value, std::string& out) {
  char digits[24];
  out.append(digits, std::to_chars(digits, std::end(digits), value).ptr);
}

void append_logprob(float value, std::string& out) {
  if (!std::isfinite(value)) value = -9999;
  char digits[32];
  const std::string_view text(digits, std::to_chars(digits, std::end(digits), value).ptr);
  out += text;
  if (text.find_first_of(".e") == std::string_view::npos) out += ".0";
}

void append_separator(size_t index, std::string& out) {
  if (index > 0) out += ',';
}

std::string_view utf8_prefix(std::string_view text, size_t max_bytes) {
  if (text.size() <= max_bytes) return text;
  size_t end = max_bytes;
  while (end > 0 && max_bytes - end < 3 && tokenizing::is_continuation(text[end])) --end;
  return text.substr(0, end);
}

int64_t count_characters(std::string_view valid_utf8) {
  return std::ranges::count_if(valid_utf8,
                               [](char byte) { return !tokenizing::is_continuation(byte); });
}

}  // namespace plimsoll
