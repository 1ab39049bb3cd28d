#include "base/json_strings.h"

#include <algorithm>

namespace plimsoll {

size_t plain_string_bytes(std::string_view rest) {
  constexpr size_t kShortestBytes = 4096;
  const size_t bytes = std::ranges::find_if(rest,
                                            [](unsigned char letter) {
                                              return letter < 0x20 || letter > 0x7e ||
                                                     letter == '"' || letter == '\\';
                                            }) -
                       rest.begin();
  return bytes >= kShortestBytes && bytes < rest.size() && rest[bytes] == '"' ? bytes : 0;
}

std::vector<PlainString> find_plain_strings(std::string_view text) {
  std::vector<PlainString> found;
  size_t ordinal = 0;
  for (size_t at = text.find('"'); at < text.size(); at = text.find('"', at + 1), ++ordinal) {
    if (const size_t bytes = plain_string_bytes(text.substr(++at)); bytes > 0) {
      found.push_back({ordinal, text.substr(at, bytes)});
      at += bytes;
    }
    while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
  }
  return found;
}

}  // namespace plimsoll
