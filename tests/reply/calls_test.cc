#include "reply/parsing.h"

namespace plimsoll {
namespace {

using enum ToolFormat;

Parsed calls(std::vector<std::string> list) {
  return {.calls = std::move(list)};
}

std::string hermes(const std::string& arguments) {
  return "<tool_call>\n{\"name\": \"f\", \"arguments\": " + arguments + "}\n</tool_call>";
}

std::string qwen(const std::string& key, const std::string& value) {
  return "<tool_call>\n<function=f>\n<parameter=" + key + ">\n" + value +
         "\n</parameter>\n</function>\n</tool_call>";
}

std::string glm(const std::string& key, const std::string& value) {
  return "<tool_call>f\n<arg_key>" + key + "</arg_key>\n<arg_value>" + value +
         "</arg_value>\n</tool_call>";
}

TEST(CallsTest, ParallelCallsComeInOrderInEveryFormat) {
  const Parsed expected{.content = "Let me see.",
                        .calls = {R"(f{"text": "a", "count": 2})", "now{}", R"(f{"flag": true})"}};
  const std::pair<ToolFormat, std::string> replies[] = {
      {kHermes, hermes(R"({"text":"a","count":2})") +
                    "\n<tool_call>{\"name\":\"now\",\"arguments\":{}}</tool_call>\n" +
                    hermes(R"({"flag": true})")},
      {kQwenXml,
       "<tool_call>\n<function=f>\n<parameter=text>\na\n</parameter>\n<parameter=count>2"
       "</parameter></function>\n</tool_call>\n<tool_call><function=now></function></tool_call>" +
           qwen("flag", "True")},
      {kLlama3Json, R"(<|python_tag|>{"name": "f", "parameters": {"text": "a", "count": 2}}; )"
                    R"({"type": "function", "name": "now", "parameters": {}})"
                    "\n"
                    R"({"name": "f", "arguments": {"flag": true}})"},
      {kGlm47,
       "<tool_call>f<arg_key>text</arg_key><arg_value>a</arg_value><arg_key>count</arg_key>"
       "<arg_value>2</arg_value></tool_call><tool_call>now</tool_call>" +
           glm("flag", "true")},
  };
  for (const auto& [format, text] : replies) {
    EXPECT_EQ(parse(format, "Let me see.\n\n" + text + "\n"), expected) << text;
  }
}

TEST(CallsTest, TextAroundCallsIsContent) {
  EXPECT_EQ(parse(kHermes, "Before. " + hermes("{}") + " After.\n"),
            (Parsed{.content = "Before.\nAfter.\n", .calls = {"f{}"}}));
}

TEST(CallsTest, MarksInsideStringsEndNothing) {
  const std::string arguments = R"({"text": "\"}} </tool_call> <tool_call> </think>"})";
  EXPECT_EQ(parse(kHermes, hermes(arguments)), calls({"f" + arguments}));
  EXPECT_EQ(parse(kQwenXml, qwen("text", "</function></tool_call>")),
            calls({R"(f{"text": "</function></tool_call>"})"}));
  EXPECT_EQ(parse(kQwenXml, qwen("list", R"(["</parameter>"])")),
            calls({R"(f{"list": ["</parameter>"]})"}));
}

TEST(CallsTest, SlipsInJsonAreMended) {
  const std::pair<std::string, std::string> cases[] = {
      {"{\"a\": \"x\ny\x01\"}", R"({"a": "x\ny\u0001"})"},
      {R"({"a": "\d+ \' C:\users"})", R"({"a": "\\d+ ' C:\\users"})"},
      {R"({"a": [1, -2.5e+3,], })", R"({"a": [1, -2.5e+3]})"},
      {R"({'a': 'say "x"', 'b': None})", R"({"a": "say \"x\"", "b": null})"},
      {R"({"a": "\ud83d\ude00 \ud83d \ude00"})", R"({"a": "\ud83d\ude00 \ufffd \ufffd"})"},
      {R"("{\"a\": 1}")", R"({"a": 1})"},
      {R"({"a": [1e308, 1e309, -2e999, 1e-999]})", R"({"a": [1e308, "1e309", "-2e999", 1e-999]})"},
      {"{'a': " + std::string(400, '9') + "}", R"({"a": ")" + std::string(400, '9') + "\"}"},
      {"null", "{}"},
      {"{}}", "{}"},
  };
  for (const auto& [written, mended] : cases) {
    EXPECT_EQ(parse(kHermes, hermes(written)), calls({"f" + mended})) << written;
  }
}

TEST(CallsTest, LooseWrappingStillMakesACall) {
  const std::pair<ToolFormat, std::string> cases[] = {
      {kHermes, R"(<tool_call>{"arguments": {"count": 1}, "name": "f"}</tool_call>)"},
      {kHermes, R"(<tool_call>{"name": "f", "arguments": {"count": 1}})"},
      {kHermes, "<tool_call>{\"name\": \"f\", \"arguments\": {\"count\": 1}\n</tool_call>"},
      {kHermes, R"(<tool_call>{"id": 7, "name": "f", "arguments": {"count": 1}}</tool_call>)"},
      {kQwenXml, "<function=f><parameter=count>1</parameter></function>\n</tool_call>"},
      {kQwenXml, "<tool_call><function=f><parameter=count>1</parameter></tool_call>"},
  };
  for (const auto& [format, text] : cases) {
    EXPECT_EQ(parse(format, text), calls({R"(f{"count": 1})"})) << text;
  }
}

TEST(CallsTest, TheSchemaTypesValuesBetweenTags) {
  const std::array<std::string, 3> cases[] = {
      {"text", "7", R"("7")"},
      {"text", "null", R"("null")"},
      {"text", "", R"("")"},
      {"text", "\n  \"é\" <b>\\\n", R"("\n  \"é\" <b>\\\n")"},
      {"count", " 12345678901234567890 ", "12345678901234567890"},
      {"count", "007", R"("007")"},
      {"count", "seven", R"("seven")"},
      {"flag", "False", "false"},
      {"list", "['a', 1]", R"(["a", 1])"},
      {"list", "[1, 2", R"("[1, 2")"},
      {"map", R"({"a":{"b":null}})", R"({"a": {"b": null}})"},
      {"unit", " 1 ", R"("1")"},
      {"note", "null", "null"},
      {"note", "nullable", R"("nullable")"},
      {"note", "5", R"("5")"},
      {"either", "5", "5"},
      {"either", "5 m", R"("5 m")"},
      {"loop", "[5]", "[5]"},
      {"unlisted", "true", "true"},
      {"unlisted", "[a link]", R"("[a link]")"},
  };
  for (const auto& [key, value, json] : cases) {
    const Parsed expected = calls({"f{\"" + key + "\": " + json + "}"});
    EXPECT_EQ(parse(kQwenXml, qwen(key, value)), expected) << value;
    EXPECT_EQ(parse(kGlm45, glm(key, value)), expected) << value;
  }
}

TEST(CallsTest, WhatIsNoCallIsContentToTheByte) {
  const std::pair<ToolFormat, std::string> cases[] = {
      {kHermes, "\n a < b, <tool> </tool_call> <tool_ca"},
      {kHermes, "Use <tool_call> tags.\n"},
      {kHermes, R"(<tool_call>{"name": "f", "argum)"},
      {kHermes, R"(<tool_call>{"name": 5, "arguments": {}}</tool_call>)"},
      {kHermes, R"(<tool_call>{"name": "f", "arguments": [1]}</tool_call>)"},
      {kHermes, R"(<tool_call>{"name": "f", "city": "Oslo"}</tool_call>)"},
      {kQwenXml, "<tool_call>\n<function=f"},
      {kQwenXml, "<function=other></function>"},
      {kGlm45, "<tool_call>two words</tool_call>"},
      {kLlama3Json, R"({"name": "Ann", "parameters": {}}; {"age": 3})"},
      {kLlama3Json, "<|python_tag|>print({1})"},
      {kNone, hermes("{}")},
  };
  for (const auto& [format, text] : cases) EXPECT_EQ(parse(format, text), Parsed{.content = text});
}

TEST(CallsTest, AMarkedCallMayNameAnUnknownTool) {
  EXPECT_EQ(parse(kGlm45, "<tool_call>other</tool_call>"), calls({"other{}"}));
}

TEST(CallsTest, AFalseStartDoesNotHideTheNextCall) {
  const Parsed expected{.content = "<tool_call>", .calls = {R"(f{"count": 1})"}};
  EXPECT_EQ(parse(kHermes, "<tool_call>" + hermes(R"({"count": 1})")), expected);
  EXPECT_EQ(parse(kQwenXml, "<tool_call>" + qwen("count", "1")), expected);
  EXPECT_EQ(parse(kGlm45, "<tool_call>" + glm("count", "1")), expected);
}

TEST(CallsTest, ACallThatBreaksOffIsClosedAndItsRestIsContent) {
  const std::string start = R"(<tool_call>{"name": "f", "arguments": {"a": ["x)";
  const std::vector<std::string> closed = {R"(f{"a": ["x"]})"};
  EXPECT_EQ(parse(kHermes, start), (Parsed{"", "", closed, true}));
  EXPECT_EQ(parse(kHermes, start + R"("], "b": 12)"), (Parsed{"", R"(, "b": 12)", closed, true}));
  EXPECT_EQ(parse(kHermes, start + R"(" oops]}})"), (Parsed{"", "oops]}}", closed, true}));
  EXPECT_EQ(parse(kQwenXml, "<tool_call><function=f><parameter=text>\nab"),
            (Parsed{"", "", {R"(f{"text": "ab"})"}, true}));
}

TEST(CallsTest, LongArgumentsStream) {
  const std::string text(100'000, 'x');
  const std::pair<ToolFormat, std::string> starts[] = {
      {kHermes, R"(<tool_call>{"name": "f", "arguments": {"text": ")"},
      {kLlama3Json, R"({"name": "f", "parameters": {"text": ")"},
      {kQwenXml, "<tool_call><function=f><parameter=note>\n"},
      {kQwenXml, "<tool_call><function=f><parameter=list>\n[\""},
      {kGlm45, "<tool_call>f<arg_key>text</arg_key><arg_value>"},
  };
  for (const auto& [format, start] : starts) {
    for (const size_t size : {size_t{300}, text.size()}) {
      const ReplyDelta delta = sent_after(options_for(format), start + text.substr(0, size));
      EXPECT_TRUE(delta.tool_calls.at(0).arguments.ends_with('"' + text.substr(0, size))) << start;
    }
  }
}

TEST(CallsTest, OnlyWhatMayBeAMarkIsHeld) {
  EXPECT_EQ(sent_after(options_for(kHermes), "a <tool_c").content, "a");
  EXPECT_EQ(sent_after(options_for(kHermes), "a <tool_x").content, "a <tool_x");
  EXPECT_EQ(sent_after(options_for(kLlama3Json), R"({"age")").content, R"({"age")");
  EXPECT_EQ(sent_after({}, " <think ").content, " <think ");
}

}  // namespace
}  // namespace plimsoll
