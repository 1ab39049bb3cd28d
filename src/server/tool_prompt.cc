#include "server/tool_prompt.h"

#include <utility>

#include "base/json.h"
#include "server/common/api_error.h"

namespace plimsoll {
namespace {

constexpr std::string_view kBeforeTools =
    "You can call these functions, each described by a line of JSON:\n<tools>\n";
constexpr std::string_view kAfterTools =
    "</tools>\n\nTo call one, reply in this form, once for each call:\n<tool_call>\n"
    R"({"name": <the function's name>, "arguments": <its arguments, as a JSON object>})"
    "\n</tool_call>";

std::string& content_of(Json& message) {
  if (!message.at("content").is_string()) {
    refuse_field("messages",
                 "has an image in a message that tools, calls or results must be written into, "
                 "since the chat template has no place for them; send it in a user's message");
  }
  return message.at("content").get_ref<std::string&>();
}

// Charges for text that joins a message. A string that doubles holds up to three times its size.
void make_room(Json& message, int64_t more_bytes, Reading& reading) {
  reading.charge(3 * (std::ssize(content_of(message)) + more_bytes), "writing tools into the chat");
  reading.shape.string_bytes += more_bytes;
}

}  // namespace

void describe_tools(const Json& tools, Json& messages, Reading& reading) {
  if (messages.front().at("role") != "system") {
    messages.insert(messages.begin(), Json{{"role", "system"}, {"content", ""}});
  }
  make_room(messages.front(), printing_bytes_bound(tools), reading);
  std::string& text = content_of(messages.front());
  if (!text.empty()) text += "\n\n";
  text += kBeforeTools;
  for (const Json& tool : tools) text.append(dump_json(tool)).append("\n");
  text += kAfterTools;
}

bool write_calls_as_content(Json& messages, Reading& reading) {
  bool has_any = false;
  for (Json& message : messages) {
    const auto calls = message.find("tool_calls");
    if (calls == message.end()) continue;
    has_any = true;
    make_room(message, printing_bytes_bound(*calls), reading);
    std::string& text = content_of(message);
    for (const Json& call : *calls) {
      const Json& function = call.at("function");
      text.append(text.empty() ? "" : "\n").append("<tool_call>\n{\"name\": ");
      text.append(dump_json(function.at("name"))).append(", \"arguments\": ");
      text.append(dump_json(function.at("arguments"))).append("}\n</tool_call>");
    }
  }
  return has_any;
}

// Results in a row become one message, since many templates insist that roles alternate.
bool write_results_as_user_messages(Json& messages, Reading& reading) {
  constexpr std::string_view kStart = "<tool_response>\n";
  constexpr std::string_view kEnd = "\n</tool_response>";
  auto& list = messages.get_ref<Json::array_t&>();
  bool has_any = false;
  bool follows_result = false;
  size_t kept_count = 0;
  for (Json& message : list) {
    const bool is_result = message.at("role") == "tool";
    const std::string result = is_result ? std::exchange(content_of(message), {}) : "";
    if (!is_result || !follows_result) list[kept_count++].swap(message);
    if (is_result) {
      Json& holder = list[kept_count - 1];
      const auto more_bytes = std::ssize(result) + std::ssize(kStart) + std::ssize(kEnd) + 1;
      reading.charge(3 * more_bytes, "writing tools into the chat");
      holder.at("role") = "user";
      content_of(holder)
          .append(follows_result ? "\n" : "")
          .append(kStart)
          .append(result)
          .append(kEnd);
    }
    has_any |= is_result;
    follows_result = is_result;
  }
  list.resize(kept_count);
  return has_any;
}

}  // namespace plimsoll
