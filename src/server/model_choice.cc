#include "server/model_choice.h"

#include <algorithm>

#include "base/ascii.h"
#include "base/json.h"

namespace plimsoll {
namespace {

constexpr std::string_view kSpaces = " \t\r\n";

// With its quotes, from the one at `start`.
std::string_view string_at(std::string_view text, size_t start) {
  size_t at = start + 1;
  while ((at = text.find_first_of("\"\\", at)) != std::string_view::npos && text[at] == '\\')
    at += 2;
  return text.substr(start, at == std::string_view::npos ? at : at + 1 - start);
}

std::optional<std::string> unquoted(std::string_view quoted) {
  constexpr size_t kLongestNameBytes = 8192;
  if (quoted.size() > kLongestNameBytes) return std::nullopt;
  const Json value = Json::parse(quoted, nullptr, false);
  return value.is_string() ? std::optional(value.get<std::string>()) : std::nullopt;
}

}  // namespace

std::optional<std::string> take_queried_model(http::Request& request) {
  constexpr std::string_view kKey = "&model=";
  std::string query = "&" + request.query;
  const size_t start = query.find(kKey);
  if (start == std::string::npos) return std::nullopt;
  const size_t end = std::min(query.find('&', start + 1), query.size());
  std::string name = query.substr(start + kKey.size(), end - start - kKey.size());
  std::ranges::replace(name, '+', ' ');
  request.query = query.erase(start, end - start).erase(0, 1);
  return percent_decoded(name);
}

// The last of several counts, as it does to the parser.
std::optional<std::string> find_model_field(std::string_view body) {
  std::optional<std::string> name;
  int depth = 0;
  for (size_t at = 0; (at = body.find_first_of("\"{}[]", at)) != std::string_view::npos;) {
    if (body[at] != '"') {
      depth += body[at] == '{' || body[at] == '[' ? 1 : -1;
      ++at;
      continue;
    }
    const std::string_view text = string_at(body, at);
    at += text.size();
    const size_t colon = body.find_first_not_of(kSpaces, at);
    if (depth != 1 || colon == std::string_view::npos || body[colon] != ':') continue;
    if (unquoted(text) != "model") continue;
    const size_t value = body.find_first_not_of(kSpaces, colon + 1);
    const bool is_text = value != std::string_view::npos && body[value] == '"';
    name = is_text ? unquoted(string_at(body, value)) : std::nullopt;
  }
  return name;
}

}  // namespace plimsoll
