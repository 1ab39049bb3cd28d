#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace plimsoll {

// XGrammar matches the whole text, so an anchor at either end of a top-level alternative says
// nothing. These are dropped, and it refuses any other. `(x)?` becomes `(x|)`, since its automaton
// for `a(\.\d+)?Z` takes "a1Z".
std::string in_xgrammar_dialect(std::string_view regex);

// The same regex in printable ASCII. `regex` is UTF-8.
std::string in_printable_ascii(std::string_view regex);

// How a JSON schema's `format` is enforced.
struct StringFormat {
  std::string_view builtin;  // XGrammar's name for it or for a part of it
  std::string pattern;       // ours, where XGrammar's lets through February 30 or a raw quote
  int shortest = 0;
  std::optional<int> longest;
};

// Nothing if it cannot be enforced. With neither a name nor a pattern, any string has the format.
// `longest` is the schema's maxLength, which the result meets if it can.
std::optional<StringFormat> string_format(std::string_view name, std::optional<double> longest);

}  // namespace plimsoll
