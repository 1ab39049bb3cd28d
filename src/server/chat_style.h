#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "server/api_options.h"
#include "text/chat/chat_template.h"
#include "text/reply/formats.h"

namespace plimsoll {

// What a chat template reads, and how the model then replies.
class ChatStyle {
 public:
  // `chat_template` is null if the model has none, and otherwise must outlive this. Throws if
  // `options` names an unknown parser.
  ChatStyle(const ChatTemplate* chat_template, const ApiOptions& options);

  const ChatTemplate* chat_template() const { return chat_template_; }

  // Every word of the template's source, sorted. A variable that is not among them is never read.
  std::span<const std::string_view> words() const { return words_; }
  bool mentions(std::string_view word) const;

  bool takes_tools() const { return formats_.takes_tools; }
  // Whether it shows a message of a role that it has never heard of.
  bool shows_any_role() const { return shows_any_role_; }

  ToolFormat tool_format() const { return formats_.tools; }
  ReasoningFormat reasoning_format() const { return formats_.reasoning; }

 private:
  const ChatTemplate* chat_template_;
  std::vector<std::string_view> words_;
  DetectedFormats formats_;
  bool shows_any_role_ = true;
};

}  // namespace plimsoll
