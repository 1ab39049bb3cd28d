#pragma once

#include <string_view>

#include "server/api_request.h"
#include "text/reply/reply_parser.h"

namespace plimsoll {

// Splits one choice of a chat into the parts that its request wants to see.
class MessageSplitter {
 public:
  // To be charged before one is made.
  static constexpr int64_t kBaseBytes = 2 * ReplyParser::kBaseMemoryBytes;

  // `options` must outlive it.
  explicit MessageSplitter(const ReplyOptions& options)
      : options_(options), parser_(options.parsing) {}

  // Charges what it needs beyond one copy of the text.
  void feed(std::string_view text, bool is_last, const AddCharge& charge);

  // Once it has all of the text: there are calls, and none broke off.
  bool has_whole_calls() const {
    return parser_.call_count() > 0 && !parser_.has_incomplete_call();
  }
  // What has come of the text. A stream empties it.
  ReplyDelta& parts() { return parts_; }

 private:
  const ReplyOptions& options_;
  ReplyParser parser_;
  ReplyDelta parts_;
  int64_t costly_text_bytes_ = 0;  // fed, and not come out as reasoning or content
  int64_t charged_bytes_ = kBaseBytes - ReplyParser::kBaseMemoryBytes;
};

}  // namespace plimsoll
