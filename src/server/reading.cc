#include "server/reading.h"

#include "base/byte_size.h"
#include "base/json.h"
#include "server/common/api_error.h"
#include "server/common/json_text.h"

namespace plimsoll {
namespace {

int64_t quoted_bytes_bound(std::string_view text) {
  int64_t bytes = 4;
  for (const unsigned char letter : text) {
    const bool is_quoted = letter == '"' || letter == '\\';
    bytes += letter < 0x20 ? kMaxEscapedBytes : 1 + static_cast<int>(is_quoted);
  }
  return bytes;
}

int64_t text_bytes_bound(const Json& value) {
  constexpr int64_t kLongestNumberBytes = 26;
  if (value.is_string()) return quoted_bytes_bound(value.get_ref<const std::string&>());
  if (value.is_primitive()) return kLongestNumberBytes;
  int64_t bytes = 4;
  for (auto member = value.begin(); member != value.end(); ++member) {
    bytes += text_bytes_bound(*member) + (value.is_object() ? quoted_bytes_bound(member.key()) : 0);
  }
  return bytes;
}

}  // namespace

// A string that doubles holds up to three times its contents.
int64_t printing_bytes_bound(const Json& value) {
  return 3 * text_bytes_bound(value) + kKiB;
}

Json Reading::parse(std::string_view text, std::string_view field) {
  const JsonShape inner = measure_json(text);
  // The body's own parser has ended, and its charge serves again.
  const int64_t parser_bytes = shape.parser_bytes();
  shape.include(inner);
  charge(inner.tree_bytes() + shape.parser_bytes() - parser_bytes, field);
  try {
    return parse_json(text, fmt::format("'{}'", field));
  } catch (const Error& error) {
    throw ApiError(400, error.what(), std::string(field));
  }
}

std::string Reading::print(const Json& value, std::string_view field) const {
  charge(printing_bytes_bound(value), field);
  return dump_json(value);
}

}  // namespace plimsoll
