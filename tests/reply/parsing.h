#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "base/json.h"
#include "text/reply/reply_parser.h"

namespace plimsoll {

inline const Json& example_tools() {
  static const Json tools = parse_json(R"([
    {"type": "function", "function": {"name": "now"}},
    {"type": "function", "function": {"name": "f", "parameters": {
      "$defs": {"Unit": {"enum": ["C", "1"]}, "Loop": {"$ref": "#/$defs/Loop"}},
      "properties": {
        "text": {"type": "string"}, "count": {"type": "integer"}, "flag": {"type": "boolean"},
        "list": {"type": "array"}, "map": {"type": "object"}, "unit": {"$ref": "#/$defs/Unit"},
        "loop": {"$ref": "#/$defs/Loop"}, "either": {"type": ["string", "number"]},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]}}}}}])",
                                       "tools");
  return tools;
}

inline ReplyParserOptions options_for(ToolFormat format, bool starts_in_reasoning = false) {
  static const auto tools = std::make_shared<const ToolSet>(example_tools());
  return {ReasoningFormat::kThink, starts_in_reasoning, format, tools};
}

struct Parsed {
  std::string reasoning = {};
  std::string content = {};
  std::vector<std::string> calls = {};  // each a name, then its arguments
  bool has_incomplete_call = false;

  bool operator==(const Parsed&) const = default;

  friend std::ostream& operator<<(std::ostream& out, const Parsed& parsed) {
    return out << testing::PrintToString(std::tie(parsed.reasoning, parsed.content, parsed.calls,
                                                  parsed.has_incomplete_call));
  }
};

// Joins the deltas as a client does, and checks what a client relies on.
inline Parsed parse_pieces(const ReplyParserOptions& options,
                           const std::vector<std::string_view>& pieces) {
  ReplyParser parser(options);
  Parsed parsed;
  for (size_t at = 0; at <= pieces.size(); ++at) {
    ReplyDelta delta;
    at < pieces.size() ? parser.feed(pieces[at], delta) : parser.finish(delta);
    parsed.reasoning += delta.reasoning;
    parsed.content += delta.content;
    for (const ToolCallDelta& call : delta.tool_calls) {
      if (!call.name.empty()) parsed.calls.push_back(call.name);
      EXPECT_EQ(call.index + 1, std::ssize(parsed.calls));
      parsed.calls.at(call.index) += call.arguments;
    }
  }
  EXPECT_EQ(parser.call_count(), std::ssize(parsed.calls));
  for (const std::string& call : parsed.calls) {
    EXPECT_TRUE(Json::accept(call.substr(call.find('{')))) << call;
  }
  parsed.has_incomplete_call = parser.has_incomplete_call();
  return parsed;
}

// Parses the text whole, and checks that no cut in two changes the result.
inline Parsed parse(const ReplyParserOptions& options, std::string_view text) {
  Parsed whole = parse_pieces(options, {text});
  for (size_t at = 1; at < text.size(); ++at) {
    EXPECT_EQ(parse_pieces(options, {text.substr(0, at), text.substr(at)}), whole) << at;
  }
  return whole;
}

inline Parsed parse(ToolFormat format, std::string_view text) {
  return parse(options_for(format), text);
}

// What has come out before the reply is finished.
inline ReplyDelta sent_after(const ReplyParserOptions& options, std::string_view text) {
  ReplyDelta delta;
  ReplyParser(options).feed(text, delta);
  return delta;
}

}  // namespace plimsoll
