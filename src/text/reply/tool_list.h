#pragma once

#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace plimsoll::reply {

// A view into a request's tool.
struct Tool {
  std::string_view name;
  const Json* parameters = nullptr;  // an object, if the tool has any
  bool is_strict = false;
};

// Checks the request's `tools`. A fault is kInvalidInput, and names the field.
std::vector<Tool> read_tools(const Json& tools);

// Null unless `value` is an object that has the key, with a value other than null.
const Json* member_of(const Json& value, std::string_view key);

}  // namespace plimsoll::reply
