#pragma once

#include <string_view>

#include "text/jinja/syntax.h"

namespace plimsoll::jinja {

// The template as one kBlock, whose strings are charged to `literals`.
Node parse(std::string_view source, Budget& literals);

}  // namespace plimsoll::jinja
