#include "engine/chat_parts.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"

namespace plimsoll {
namespace {

Json with_parts(const Json& messages) {
  Json changed = messages;
  for (Json& message : changed) {
    if (!message.is_object() || !message.contains("content") || !message["content"].is_string())
      continue;
    message["content"] = Json::array({{{"type", "text"}, {"text", std::move(message["content"])}}});
  }
  return changed;
}

bool shows_plain_content(const ChatTemplate& chat_template) {
  static constexpr std::string_view kProbe = "Plumb";
  const Json messages = Json::array({{{"role", "user"}, {"content", kProbe}}});
  const auto shows = [&](const Json& chat) {
    try {
      return std::ranges::any_of(chat_template.render(chat, {}), [](const TextSpan& span) {
        return span.text.find(kProbe) != std::string::npos;
      });
    } catch (const Error&) {
      return false;
    }
  };
  // A template that fails both ways should fail on the caller's own messages.
  return shows(messages) || !shows(with_parts(messages));
}

}  // namespace

std::vector<TextSpan> render_in_its_form(const ChatTemplate& chat_template, const Json& messages,
                                         const ChatRenderOptions& options) {
  if (shows_plain_content(chat_template)) return chat_template.render(messages, options);
  return chat_template.render(with_parts(messages), options);
}

}  // namespace plimsoll
