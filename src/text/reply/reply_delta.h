#pragma once

#include <string>
#include <vector>

namespace plimsoll {

struct ToolCallDelta {
  int index = 0;     // of the call in its reply
  std::string name;  // only in a call's first delta
  std::string arguments;
};

// A stretch of a parsed reply, or all of it.
struct ReplyDelta {
  std::string reasoning;
  std::string content;
  std::vector<ToolCallDelta> tool_calls;  // one entry a call, by rising index

  bool empty() const { return reasoning.empty() && content.empty() && tool_calls.empty(); }
};

}  // namespace plimsoll
