#include "base/saved_text.h"

#include <algorithm>

namespace plimsoll {
namespace {

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// The library quotes what it has read, up to the first byte that starts no value.
std::string_view slip_of_stray_byte(std::string_view fault, std::string_view quote) {
  const size_t end =
      contains(quote, "'; expected ") ? quote.rfind("'; expected ") : quote.size() - 1;
  if (contains(fault, "ill-formed UTF-8")) return "save it as UTF-8";
  if (!contains(fault, "invalid literal") || end == 0) return "";
  switch (quote[end - 1]) {
    case '\xff':
    case '\xfe':
      return "it seems to be in UTF-16: save it as UTF-8";
    case '\xc2':
    case '\xe2':
      return "look there for a no-break space or a curly quote";
    case '\'':
      return "JSON takes only double quotes";
    case '/':
    case '#':
      return "JSON has no comments";
    default:
      return "";
  }
}

std::string_view likely_slip(std::string_view detail) {
  constexpr std::string_view kQuoteOpening = "; last read: '";
  if (const size_t at = detail.find(kQuoteOpening); at != std::string_view::npos) {
    return slip_of_stray_byte(detail.substr(0, at), detail.substr(at + kQuoteOpening.size()));
  }
  if (contains(detail, "key - unexpected '}'") || contains(detail, "value - unexpected ']'")) {
    return "JSON allows no comma before a closing bracket";
  }
  const bool is_at_start = contains(detail, "line 1, column 1:");
  const bool is_at_end = contains(detail, "end of input") || contains(detail, "an empty input");
  return is_at_start && is_at_end ? "it is empty" : "";
}

}  // namespace

std::string with_unix_line_endings(std::string_view source) {
  std::string text;
  for (size_t at = 0; at < source.size(); ++at) {
    if (source.substr(at).starts_with("\r\n")) continue;
    text += source[at] == '\r' ? '\n' : source[at];
  }
  return text;
}

std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.substr(text.starts_with(kMark) ? kMark.size() : 0);
}

std::string describe_json_error(std::string_view library_message) {
  constexpr size_t kLongestDetail = 300;  // the library quotes the last token, however long
  const std::string_view detail = library_message.substr(library_message.find("] ") + 2);
  std::string description(detail.substr(0, kLongestDetail));
  // The quote may hold a broken character, or end in part of one.
  std::ranges::replace_if(description, [](unsigned char byte) { return byte >= 0x80; }, '?');
  if (const std::string_view slip = likely_slip(detail); !slip.empty()) {
    description.append(" (").append(slip).append(")");
  }
  return description;
}

}  // namespace plimsoll
