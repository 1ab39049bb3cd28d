#include <algorithm>
#include <vector>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/json.h"
#include "fuzz/targets/targets.h"
#include "text/chat/chat_variables.h"
#include "text/jinja/template.h"
#include "text/reply/reply_parser.h"
#include "text/tokenizer/utf8.h"

namespace plimsoll::fuzz {
namespace {

const Json& tools() {
  static const Json tools = parse_json(R"([{"type": "function", "function": {"name": "f",
      "parameters": {"properties": {"text": {"type": "string"}, "list": {"type": "array"},
        "unit": {"enum": ["C"]}, "note": {"type": ["number", "null"]}}}}}])",
                                       "tools");
  return tools;
}

// The reasoning, the content, and then the name and the arguments of each call.
std::vector<std::string> parse_reply(const ReplyParserOptions& options, std::string_view text,
                                     size_t piece_bytes) {
  ReplyParser parser(options);
  std::vector<std::string> parts(2);
  for (bool is_finished = false; !is_finished;) {
    size_t end = std::min(piece_bytes, text.size());
    while (end < text.size() && tokenizing::is_continuation(text[end])) ++end;
    ReplyDelta delta;
    is_finished = text.empty();
    is_finished ? parser.finish(delta) : parser.feed(text.substr(0, end), delta);
    text.remove_prefix(end);
    PLIMSOLL_CHECK(is_utf8(delta.reasoning) && is_utf8(delta.content));
    parts[0] += delta.reasoning;
    parts[1] += delta.content;
    for (const ToolCallDelta& call : delta.tool_calls) {
      if (!call.name.empty()) parts.insert(parts.end(), {call.name, ""});
      PLIMSOLL_CHECK(std::ssize(parts) == 4 + 2 * call.index);
      PLIMSOLL_CHECK(is_utf8(call.name) && is_utf8(call.arguments));
      parts.back() += call.arguments;
    }
  }
  PLIMSOLL_CHECK(std::ssize(parts) == 2 + 2 * parser.call_count());
  return parts;
}

}  // namespace

void jinja_template(std::string_view input) {
  static const Json messages = parse_json(
      R"([{"role": "user", "content": "hi"}, {"role": "assistant", "content": ""}])", "messages");
  static const Json variables = parse_json(R"({"s": " Héllo, wörld 😀\n", "n": [3, 1, 2],
      "d": {"b": 1, "A": [true, null], "items": {"é": 1.0}}, "odd": "a'\"\\\u0000\u0085\u2028",
      "people": [{"name": "bo", "age": 7}, {"name": "Al", "age": 30}]})",
                                           "variables");
  const jinja::Template parsed(input);
  jinja::Budget budget(4 * kMiB, /*max_steps=*/50'000);
  const ChatVariables chat = make_chat_variables(budget, messages, {.tools = &tools()}, variables,
                                                 {{"bos_token", "<s>"}, {"eos_token", "</s>"}});
  for (const TextSpan& span : parsed.render(budget, chat.variables).spans()) {
    PLIMSOLL_CHECK(!span.text.empty() && is_utf8(span.text));
  }
}

void model_reply(std::string_view input) {
  static const auto tool_set = std::make_shared<const ToolSet>(tools());
  const unsigned choice = take_byte(input);
  tokenizing::require_utf8(input, "the reply");  // as the detokenizer's text always is
  const auto reasoning = static_cast<ReasoningFormat>(choice / 6 % 3);
  const ReplyParserOptions options{reasoning, choice >= 128 && reasoning != ReasoningFormat::kNone,
                                   static_cast<ToolFormat>(choice % 6), tool_set};
  const std::vector<std::string> whole = parse_reply(options, input, input.size());
  PLIMSOLL_CHECK(parse_reply(options, input, 1) == whole);
  PLIMSOLL_CHECK(parse_reply(options, input, 2 + input.size() % 11) == whole);
  for (size_t at = 3; at < whole.size(); at += 2) {
    PLIMSOLL_CHECK(whole[at].starts_with('{') && Json::accept(whole[at]));
  }
}

}  // namespace plimsoll::fuzz
