#include "text/jinja/unicode.h"

#include <utf8proc.h>

#include <array>

namespace plimsoll::jinja {
namespace {

utf8proc_category_t category(char32_t code) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(code));
}

bool is_cased(char32_t code) {
  return is_upper(code) || is_lower(code) || category(code) == UTF8PROC_CATEGORY_LT;
}

// Letters such as ß have no single capital; their folded form spells the capitals out.
std::string capitals(char32_t code, bool only_first) {
  std::array<utf8proc_int32_t, 4> parts{};
  auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts.data(),
                                       parts.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count < 2 || count > std::ssize(parts) || is_upper(code)) {
    parts[0] = static_cast<utf8proc_int32_t>(code);
    count = 1;
  }
  std::string result =
      encode_utf8(only_first ? utf8proc_totitle(parts[0]) : utf8proc_toupper(parts[0]));
  for (int index = 1; index < count; ++index) {
    result += encode_utf8(only_first ? parts[index] : utf8proc_toupper(parts[index]));
  }
  return result;
}

}  // namespace

size_t next_boundary(std::string_view bytes, size_t at) {
  if (at >= bytes.size()) return bytes.size();
  ++at;
  while (at < bytes.size() && is_continuation_byte(bytes[at])) ++at;
  return at;
}

size_t previous_boundary(std::string_view bytes, size_t at) {
  if (at == 0) return 0;
  --at;
  while (at > 0 && is_continuation_byte(bytes[at])) --at;
  return at;
}

char32_t code_point_at(std::string_view bytes, size_t at) {
  if (at < bytes.size() && (bytes[at] & 0x80) == 0) return bytes[at];
  utf8proc_int32_t code = -1;
  utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data() + at),
                   static_cast<utf8proc_ssize_t>(bytes.size() - at), &code);
  return code < 0 ? 0xFFFD : code;
}

std::string encode_utf8(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  return {reinterpret_cast<const char*>(bytes.data()), static_cast<size_t>(size)};
}

size_t count_code_points(std::string_view bytes) {
  size_t count = 0;
  for (const char byte : bytes) count += is_continuation_byte(byte) ? 0 : 1;
  return count;
}

size_t skip_space(std::string_view bytes, size_t at) {
  while (at < bytes.size() && is_space(code_point_at(bytes, at))) at = next_boundary(bytes, at);
  return at;
}

size_t end_without_space(std::string_view bytes) {
  size_t end = bytes.size();
  while (end > 0 && is_space(code_point_at(bytes, previous_boundary(bytes, end)))) {
    end = previous_boundary(bytes, end);
  }
  return end;
}

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  return is_line_break(code) || category(code) == UTF8PROC_CATEGORY_ZS;
}

bool is_line_break(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
         code == 0x2028 || code == 0x2029;
}

bool is_printable(char32_t code) {
  const auto kind = category(code);
  return code == ' ' || (kind != UTF8PROC_CATEGORY_CN && kind < UTF8PROC_CATEGORY_ZS);
}

bool is_letter(char32_t code) {
  return category(code) >= UTF8PROC_CATEGORY_LU && category(code) <= UTF8PROC_CATEGORY_LO;
}

bool is_digit(char32_t code) {
  return category(code) == UTF8PROC_CATEGORY_ND;
}

bool is_upper(char32_t code) {
  return category(code) == UTF8PROC_CATEGORY_LU;
}

bool is_lower(char32_t code) {
  return category(code) == UTF8PROC_CATEGORY_LL;
}

std::string upper_at(std::string_view bytes, size_t at) {
  return capitals(code_point_at(bytes, at), false);
}

std::string title_at(std::string_view bytes, size_t at) {
  return capitals(code_point_at(bytes, at), true);
}

std::string lower_at(std::string_view bytes, size_t at) {
  const char32_t code = code_point_at(bytes, at);
  if (code == U'İ') return "i\u0307";
  if (code == U'Σ' && at > 0 && is_cased(code_point_at(bytes, previous_boundary(bytes, at))) &&
      !is_cased(code_point_at(bytes, next_boundary(bytes, at)))) {
    return "ς";
  }
  return encode_utf8(utf8proc_tolower(static_cast<utf8proc_int32_t>(code)));
}

std::string excerpt(std::string_view bytes, size_t max_bytes) {
  if (bytes.size() <= max_bytes) return std::string(bytes);
  return std::string(bytes.substr(0, previous_boundary(bytes, max_bytes + 1))) + "...";
}

}  // namespace plimsoll::jinja
