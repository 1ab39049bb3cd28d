#include "text/reply/tool_list.h"

#include <algorithm>
#include <string>

#include "base/error.h"
#include "base/json.h"
#include "text/reply/marks.h"
#include "text/reply/tool_set.h"

namespace plimsoll::reply {
namespace {

bool fits_in_a_call(std::string_view name) {
  const auto is_barred = [](unsigned char byte) {
    return byte < ' ' || byte == '<' || byte == '>' || byte == '"' || byte == '\\';
  };
  return !name.empty() && name.size() <= ToolSet::kMaxNameBytes && trimmed(name) == name &&
         std::ranges::none_of(name, is_barred);
}

Tool read_tool(const Json& entry, size_t index) {
  const Json* function = member_of(entry, "function");
  const Json* name = function ? member_of(*function, "name") : nullptr;
  if (!name || !name->is_string()) fail_input("tools[{}].function.name must be a string", index);
  Tool tool{name->get_ref<const std::string&>(), member_of(*function, "parameters")};
  if (!fits_in_a_call(tool.name)) {
    fail_input(
        "tools[{}].function.name must have 1 to {} bytes, with no control character, none of "
        "< > \" \\, and no space at either end",
        index, ToolSet::kMaxNameBytes);
  }
  if (tool.parameters && !tool.parameters->is_object()) {
    fail_input("tools[{}].function.parameters must be a JSON schema, as an object", index);
  }
  if (const Json* strict = member_of(*function, "strict")) {
    if (!strict->is_boolean()) fail_input("tools[{}].function.strict must be true or false", index);
    tool.is_strict = strict->get<bool>();
  }
  return tool;
}

}  // namespace

std::vector<Tool> read_tools(const Json& tools) {
  if (!tools.is_array()) fail_input("tools must be an array");
  std::vector<Tool> list;
  for (const Json& entry : tools) list.push_back(read_tool(entry, list.size()));
  return list;
}

const Json* member_of(const Json& value, std::string_view key) {
  const auto found = value.find(key);
  return found == value.end() || found->is_null() ? nullptr : &*found;
}

}  // namespace plimsoll::reply
