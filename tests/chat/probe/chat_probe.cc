// Renders chats for the Python tests. Each line of input is a JSON object with `folder` and
// `messages`, and perhaps `template` and ChatRenderOptions' fields. Each gets one line of output:
// {"spans": [[text, from_caller], ...]} or {"error": message}.

#include <iostream>

#include "base/error.h"
#include "base/json.h"
#include "text/chat/chat_template.h"

namespace plimsoll {
namespace {

Json render(Json request) {
  std::optional<std::string> source;
  if (request.contains("template")) source = request["template"].get<std::string>();
  const auto chat_template = ChatTemplate::load(request["folder"].get<std::string>(), source);
  if (!chat_template) fail_input("no template");
  ChatRenderOptions options;
  options.add_generation_prompt = request.value("add_generation_prompt", false);
  options.continue_final_message = request.value("continue_final_message", false);
  options.max_memory_bytes = request.value("max_memory_bytes", options.max_memory_bytes);
  if (request.contains("tools")) options.tools = &request["tools"];
  if (request.contains("variables")) options.variables = &request["variables"];
  Json spans = Json::array();
  for (const TextSpan& span : chat_template->render(request.at("messages"), options)) {
    spans.push_back(Json::array({span.text, span.from_caller}));
  }
  return spans;
}

}  // namespace
}  // namespace plimsoll

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    plimsoll::Json reply;
    try {
      reply["spans"] = plimsoll::render(plimsoll::parse_json(line, "the request"));
    } catch (const plimsoll::Error& error) {
      reply = plimsoll::Json::object({{"error", error.what()}});
    }
    std::cout << plimsoll::dump_json(reply) << std::endl;
  }
}
