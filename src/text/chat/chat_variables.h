#pragma once

#include <map>
#include <string>
#include <string_view>

#include "text/chat/chat_template.h"
#include "text/jinja/value.h"

namespace plimsoll {

// Follows the text to continue, to show where the template put its end. It is the marker that
// `transformers` uses, because a template can react to it; its last space reveals trimming.
inline constexpr std::string_view kContinuationMarker = "CONTINUE_FINAL_MESSAGE_TAG ";

struct ChatVariables {
  jinja::Dict variables;
  std::string_view continued_text;  // with continue_final_message; points into `messages`
  bool has_tools = false;
};

// Throws unless it is an object that leaves the chat's own variables alone.
void check_template_variables(const Json& variables);

// What a template sees of a chat. Checks the shape of the caller's input, and marks its origin.
ChatVariables make_chat_variables(jinja::Budget& budget, const Json& messages,
                                  const ChatRenderOptions& options, const Json& default_variables,
                                  const std::map<std::string, std::string>& special_tokens);

}  // namespace plimsoll
