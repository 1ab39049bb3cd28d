#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "text/reply/formats.h"
#include "text/reply/reply_delta.h"
#include "text/reply/tool_set.h"

namespace plimsoll::reply {

// Which names make a call.
struct NameRule {
  const ToolSet& tools;
  // A call between marks may name a tool that does not exist, so that the client can tell the
  // model so. Without marks, such text is more likely no call at all.
  bool is_marked;

  bool allows(std::string_view name) const;
};

// Reads one call, from the byte after the mark that opens it.
class CallReader {
 public:
  enum class Step { kMore, kDone, kRefused };

  virtual ~CallReader() = default;

  // Sets the name once, when the text has shown itself to be a call, and appends to the arguments
  // from then on. kRefused leaves the byte unread, and ends the reading.
  virtual Step put(char byte, ToolCallDelta& out) = 0;

  // For a call that has its name but is not done: makes its arguments valid JSON. Returns whether
  // they were complete.
  virtual bool close(std::string& arguments) = 0;
};

// {"name": …, "arguments": {…}}
std::unique_ptr<CallReader> make_json_call_reader(NameRule names);

// A name, then keys and values between tags: kQwenXml and GLM.
std::unique_ptr<CallReader> make_tagged_call_reader(ToolFormat format, NameRule names);

}  // namespace plimsoll::reply
