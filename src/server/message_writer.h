#pragma once

#include <span>
#include <string>
#include <string_view>

#include "server/api_request.h"
#include "server/writing.h"
#include "text/reply/reply_delta.h"

namespace plimsoll {

// A chat's message, or a stretch of it.
struct MessageView {
  int choice_index = 0;
  std::string_view echo;  // goes before the content
  std::string_view content;
  std::string_view reasoning;
  std::span<const ToolCallDelta> calls;
};

// Writes the member `message` of a chat's choice, or in a stream its `delta`.
class MessageWriter {
 public:
  // `options` must outlive the writer.
  MessageWriter(const ReplyOptions& options, std::string_view role, std::string& out);

  Writing write(MessageView message);
  // The first delta of a stream.
  void append_role();

 private:
  void append_key(std::string_view name);
  Writing write_calls(MessageView message);
  Writing write_function(const ToolCallDelta& call);

  const ReplyOptions& options_;
  std::string& out_;
  std::string role_;            // as JSON
  std::string call_id_prefix_;  // random, so that ids differ between replies
  bool has_member_ = false;
};

// 16 random hexadecimal digits.
std::string random_id();

}  // namespace plimsoll
