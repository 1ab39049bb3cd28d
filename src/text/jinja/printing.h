#pragma once

// Values as Python's str(), repr() and json.dumps() write them.

#include "text/jinja/value.h"

namespace plimsoll::jinja {

void print(const Value& value, Text& out);
void print_repr(const Value& value, Text& out);
Value to_string(Budget& budget, const Value& value);

struct JsonStyle {
  Value item_separator;
  Value key_separator;
  Value indent;  // a string, or absent for one line
  bool ensure_ascii = false;
  bool sort_keys = false;
};

void print_json(const Value& value, const JsonStyle& style, Text& out, size_t depth = 0);

// Copies `text` to `out`, but for the code points for which `escape` gives a replacement.
void append_escaped(const Text& text, std::string (*escape)(char32_t code), Text& out);

}  // namespace plimsoll::jinja
