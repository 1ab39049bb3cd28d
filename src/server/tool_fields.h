#pragma once

#include <memory>
#include <string>

#include "server/fields.h"
#include "server/reading.h"

namespace plimsoll {

// The tools that a chat offers, and whether the model must call them.
struct ToolOffer {
  enum class Choice { kNone, kAuto, kRequired, kNamed };

  std::shared_ptr<const Json> tools;  // null if there are none
  Choice choice = Choice::kNone;
  std::string name;  // for kNamed
  bool allows_parallel_calls = true;
  bool is_legacy = false;  // offered as `functions`, and so answered with `function_call`

  const char* field() const { return is_legacy ? "functions" : "tools"; }
};

// `tools`, `tool_choice` and `parallel_tool_calls`, or the older `functions` and `function_call`.
ToolOffer read_tools(Fields& fields, Reading& reading);

}  // namespace plimsoll
