#pragma once

// Python's string operations. Each keeps the origin of every byte.

#include "text/jinja/value.h"

namespace plimsoll::jinja {

inline constexpr size_t kNotFound = std::string_view::npos;

// Offsets are in bytes.
size_t find(Budget& budget, std::string_view bytes, std::string_view needle, size_t from = 0);
size_t find_last(Budget& budget, std::string_view bytes, std::string_view needle);
size_t byte_offset(Budget& budget, const Text& text, int64_t code_point_index);
Value substring(Budget& budget, const Value& string, size_t begin, size_t end);

enum class Side { kLeft, kRight, kBoth };

// White space, unless `characters` is given.
Value strip(Budget& budget, const Value& string, const Value& characters, Side side);

// At white space, unless `separator` is given. A negative limit is none.
List split(Budget& budget, const Value& string, const Value& separator, int64_t limit, Side from);
List split_lines(Budget& budget, const Value& string, bool keep_ends);
Value replace(Budget& budget, const Text& text, const Text& old_text, const Text& new_text,
              int64_t limit);
// Items that are not strings are printed.
Value join(Budget& budget, const Text& separator, const List& items);
// `side` is where the text goes.
Value pad(Budget& budget, const Value& string, int64_t width, const Text& fill, Side side);

enum class Case { kLower, kUpper, kCapitalized, kPythonTitle, kJinjaTitle };

Value change_case(Budget& budget, const Text& text, Case target);
// Whether the text has letters with a case, all of them in the `target` one: kLower or kUpper.
bool has_case(Budget& budget, std::string_view bytes, Case target);

}  // namespace plimsoll::jinja
