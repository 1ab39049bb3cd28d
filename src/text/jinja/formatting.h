#pragma once

#include "text/jinja/call.h"

namespace plimsoll::jinja {

// Python's `pattern % arguments`.
Value format_percent(Budget& budget, const Text& pattern, const Value& arguments);

// Python's `pattern.format(...)`.
Value format_braces(const Text& pattern, const Call& call);

}  // namespace plimsoll::jinja
