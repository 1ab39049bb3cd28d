#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/json_fwd.h"
#include "text/reply/formats.h"

namespace plimsoll {

// XGrammar structural tags, as JSON text, for calls in a model's own format. `tools` is the
// request's array. The format kNone means Hermes, and the reply must then be parsed as that.

// For `tool_choice: "required"`: calls and nothing else.
std::string required_calls_tag(ToolFormat format, const Json& tools, bool allows_parallel_calls);

// For a named tool: one call of it. A name that `tools` lacks is kInvalidInput.
std::string named_call_tag(ToolFormat format, const Json& tools, std::string_view name);

// For `tool_choice: "auto"`: free text, in which a call of a strict tool obeys its schema.
// Nothing if no tool is strict.
std::optional<std::string> strict_calls_tag(ToolFormat format, const Json& tools,
                                            bool allows_parallel_calls);

}  // namespace plimsoll
