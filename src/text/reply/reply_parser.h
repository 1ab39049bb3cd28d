#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "text/reply/formats.h"
#include "text/reply/reply_delta.h"
#include "text/reply/tool_set.h"

namespace plimsoll {

struct ReplyParserOptions {
  ReasoningFormat reasoning = ReasoningFormat::kNone;
  bool starts_in_reasoning = false;
  ToolFormat tool_format = ToolFormat::kNone;  // kNone also for `tool_choice: "none"`
  std::shared_ptr<const ToolSet> tools;        // without it, no calls are looked for
};

// Splits one reply into reasoning, content and tool calls as its text arrives. The result does not
// depend on how the text is cut into pieces, and the time is linear. No text makes it throw.
class ReplyParser {
 public:
  // The longest stretch of a call that it holds back.
  static constexpr int64_t kMaxHeldBytes = 16 << 10;
  // Its heap memory is at most kBaseMemoryBytes + kMemoryPerHeldByte × the longest such stretch.
  static constexpr int64_t kBaseMemoryBytes = 8 << 10;
  static constexpr int64_t kMemoryPerHeldByte = 32;

  explicit ReplyParser(ReplyParserOptions options);
  ReplyParser(ReplyParser&&) noexcept;
  ReplyParser& operator=(ReplyParser&&) noexcept;
  ~ReplyParser();

  // Both append to `delta`: pass a new one for each chunk of a stream, or the same one throughout
  // for a whole reply. If pieces are whole UTF-8 characters, so is all that comes out.
  void feed(std::string_view piece, ReplyDelta& delta);
  // Gives up what was held back. A call that has begun is closed, so its arguments are valid JSON.
  void finish(ReplyDelta& delta);

  int call_count() const;
  // After finish(): the text ended or went wrong inside a call's arguments, so some may be missing.
  bool has_incomplete_call() const;

 private:
  class Stages;
  std::unique_ptr<Stages> stages_;
};

}  // namespace plimsoll
