#pragma once

#include <nlohmann/json_fwd.hpp>

namespace plimsoll {

// Keeps keys in their order, which templates and schemas depend on.
using Json = nlohmann::ordered_json;

}  // namespace plimsoll
