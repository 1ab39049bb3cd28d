#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "text/reply/call_reader.h"
#include "text/reply/marks.h"

namespace plimsoll::reply {

// Splits the text after any reasoning into content and calls.
class CallFinder {
 public:
  // `tools` must outlive it, and may be null only with the format kNone.
  CallFinder(ToolFormat format, const ToolSet* tools) : format_(format), tools_(tools) {}

  void put(char byte, ReplyDelta& delta);
  void finish(ReplyDelta& delta);

  int call_count() const { return call_count_; }
  bool has_incomplete_call() const { return has_incomplete_call_; }

 private:
  std::span<const std::string_view> marks() const;
  void put_in_text(char byte, ReplyDelta& delta);
  void put_in_call(char byte, ReplyDelta& delta);
  void write_content(char byte, ReplyDelta& delta);
  void write_call(const ToolCallDelta& part, ReplyDelta& delta);
  void abandon_call(ReplyDelta& delta);

  ToolFormat format_;
  const ToolSet* tools_;
  MarkMatcher matcher_;
  PaddedText content_;
  std::unique_ptr<CallReader> reader_;
  std::string unsent_;  // the call's text since the last that gave any output
  int call_count_ = 0;
  bool has_call_begun_ = false;
  bool is_after_call_ = false;  // with no content since
  bool has_incomplete_call_ = false;
};

}  // namespace plimsoll::reply
