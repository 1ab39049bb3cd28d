#include "text/grammar/pattern.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

namespace plimsoll {
namespace {

// February 29 only in leap years, and no year 0.
constexpr std::string_view kDate =
    R"((([1-9]\d\d\d|0[1-9]\d\d|00[1-9]\d|000[1-9])-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|)"
    R"((0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|)"
    R"((\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)-02-29))";
constexpr std::string_view kTime =
    R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
constexpr std::string_view kOctet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
constexpr std::string_view kPointer = "(/([^/~]|~[01])*)*";
constexpr std::string_view kHex = "[0-9a-fA-F]";

std::string uuid(std::string_view version, std::string_view variant) {
  return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", kHex, version, variant);
}

}  // namespace

std::string in_xgrammar_dialect(std::string_view regex) {
  std::string result;
  int depth = 0;
  bool is_in_class = false;
  bool starts_alternative = true;
  for (size_t at = 0; at < regex.size(); ++at) {
    const char next = regex[at];
    const bool is_outermost = depth == 0 && !is_in_class;
    const bool is_last = at + 1 == regex.size() || regex[at + 1] == '|';
    if (is_outermost && ((next == '^' && starts_alternative) || (next == '$' && is_last))) continue;
    starts_alternative = is_outermost && next == '|';
    result += next;
    if (next == '\\' && at + 1 < regex.size()) {
      result += regex[++at];
    } else if (is_in_class) {
      is_in_class = next != ']';
    } else if (next == '[') {
      is_in_class = true;
    } else if (next == '(') {
      ++depth;
    } else if (next == ')') {
      --depth;
      const size_t marks = std::min(regex.find_first_not_of('?', at + 1), regex.size()) - at - 1;
      if (marks > 0) result.insert(result.size() - 1, "|");
      at += marks;
    }
  }
  return result;
}

std::string in_printable_ascii(std::string_view regex) {
  std::string result;
  bool is_escaped = false;
  for (size_t at = 0; at < regex.size();) {
    const auto first = static_cast<unsigned char>(regex[at++]);
    if (first >= ' ' && first <= '~') {
      result += static_cast<char>(first);
      is_escaped = !is_escaped && first == '\\';
      continue;
    }
    const int length = std::countl_one(first);
    uint32_t code = first & (0x7FU >> length);
    for (int more = 1; more < length && at < regex.size(); ++more) {
      code = code << 6 | (static_cast<unsigned char>(regex[at++]) & 0x3FU);
    }
    if (!is_escaped) result += '\\';
    result += code > 0xFFFF ? fmt::format("u{{{:x}}}", code) : fmt::format("u{:04x}", code);
    is_escaped = false;
  }
  return result;
}

std::optional<StringFormat> string_format(std::string_view name, std::optional<double> longest) {
  const auto is_among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, name) != names.end();
  };
  if (is_among({"password", "binary", "path", "file-path", "directory-path"})) {
    return StringFormat{};
  }
  if (name == "date") return StringFormat{{}, std::string(kDate), 10, 10};
  if (name == "time") return StringFormat{{}, std::string(kTime), 9, 21};
  if (name == "date-time") return StringFormat{{}, fmt::format("{}T{}", kDate, kTime), 20, 32};
  if (name == "ipv4") return StringFormat{{}, fmt::format(R"(({0}\.){{3}}{0})", kOctet), 7, 15};
  if (name == "uuid") return StringFormat{{}, uuid(kHex, kHex), 36, 36};
  if (name == "uuid4") return StringFormat{{}, uuid("4", "[89abAB]"), 36, 36};
  if (name == "ipv6") return StringFormat{"ipv6", {}, 2, 45};
  if (is_among({"email", "idn-email"})) return StringFormat{"email", {}, 3};
  if (is_among({"hostname", "idn-hostname"})) return StringFormat{"hostname", {}, 1};
  if (is_among({"uri", "iri", "url"})) {
    if (!longest) return StringFormat{"uri", {}, 1};
    // pydantic's HttpUrl has a maxLength, which XGrammar's own pattern could pass.
    return StringFormat{
        {}, "https?://[a-z0-9][a-z0-9.-]{0,62}(/[A-Za-z0-9._~/?=&-]{0,120})?", 8, 192};
  }
  if (is_among({"uri-reference", "iri-reference"})) return StringFormat{"uri-reference"};
  if (name == "duration") return StringFormat{"duration", {}, 3};
  if (name == "json-pointer") return StringFormat{{}, std::string(kPointer)};
  if (name == "relative-json-pointer") {
    return StringFormat{{}, fmt::format(R"((0|[1-9]\d*)(#|{}))", kPointer), 1};
  }
  return std::nullopt;
}

}  // namespace plimsoll
