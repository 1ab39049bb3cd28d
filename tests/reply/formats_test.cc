#include <gmock/gmock.h>

#include <filesystem>

#include "base/error.h"
#include "base/files.h"
#include "reply/parsing.h"
#include "text/reply/tool_grammar.h"

namespace plimsoll {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

TEST(FormatsTest, KnowsVllmsNames) {
  for (const std::string_view name : {"hermes", "qwen3_coder", "llama3_json", "glm45", "glm47"}) {
    EXPECT_EQ(name_of(tool_format_named(name)), name);
  }
  EXPECT_EQ(tool_format_named("qwen3_xml"), ToolFormat::kQwenXml);
  EXPECT_EQ(tool_format_named("none"), ToolFormat::kNone);
  EXPECT_EQ(name_of(reasoning_format_named("qwen")), "qwen3");
  EXPECT_EQ(reasoning_format_named("deepseek_r1"), ReasoningFormat::kThinkFirst);
  EXPECT_THAT([] { tool_format_named("hermez"); },
              ThrowsMessage<Error>(AllOf(HasSubstr("mean 'hermes'"), HasSubstr("glm47, none"))));
  EXPECT_THAT([] { reasoning_format_named("mistral"); },
              ThrowsMessage<Error>(AllOf(HasSubstr("'mistral'"), HasSubstr("deepseek_r1"))));
}

TEST(FormatsTest, ListsItsMarkers) {
  EXPECT_THAT(reply_markers(ToolFormat::kGlm45, ReasoningFormat::kThink),
              AllOf(Contains("</arg_value>"), Contains("</think>")));
  EXPECT_THAT(reply_markers(ToolFormat::kNone, ReasoningFormat::kNone), IsEmpty());
}

TEST(FormatsTest, TheTemplateTellsTheFormats) {
  const std::array<std::string, 3> cases[] = {{"hermes", "hermes", "qwen3"},
                                              {"qwen_xml", "qwen3_coder", "qwen3"},
                                              {"llama3_json", "llama3_json", "none"},
                                              {"glm", "glm45", "qwen3"}};
  for (const auto& [file, tools, reasoning] : cases) {
    const DetectedFormats formats =
        detect_formats(read_file(std::filesystem::path(PLIMSOLL_TEMPLATES) / (file + ".jinja")));
    EXPECT_TRUE(formats.takes_tools);
    EXPECT_EQ(name_of(formats.tools), tools);
    EXPECT_EQ(name_of(formats.reasoning), reasoning);
  }
  const auto tool_format = [](const std::string& text) {
    return detect_formats("{{ tools }}" + text).tools;
  };
  EXPECT_EQ(tool_format("<tool_call>f<arg_key>k</arg_key><arg_value>"), ToolFormat::kGlm47);
  EXPECT_EQ(tool_format("<tool_call>f\n<arg_key>k</arg_key>\n"), ToolFormat::kGlm45);
  EXPECT_EQ(tool_format(R"({{ "<tool_call>{\"name\": 1, \"arguments\": 2}" }})"),
            ToolFormat::kHermes);
  EXPECT_EQ(tool_format(R"([TOOL_CALLS]{"name": 1, "arguments": 2})"), ToolFormat::kNone);
}

TEST(FormatsTest, OnlyCodeThatReadsToolsTakesThem) {
  EXPECT_TRUE(detect_formats("{# it's #}{{ 'a\\'}}' }}{%- if tools%}").takes_tools);
  EXPECT_FALSE(detect_formats("tools {# tools #}{{ 'tools' ~ a.tools ~ my_tools }}").takes_tools);
}

TEST(ToolsTest, AFaultyToolIsRefusedByItsField) {
  const std::pair<std::string, std::string> cases[] = {
      {"5", "tools[1].function.name"},
      {R"({"function": {"name": "a>b"}})", "tools[1].function.name"},
      {R"({"function": {"name": "a", "parameters": []}})", "tools[1].function.parameters"},
      {R"({"function": {"name": "a", "strict": 1}})", "tools[1].function.strict"},
  };
  for (const auto& [tool, field] : cases) {
    const Json tools = parse_json(R"([{"function": {"name": "ok"}}, )" + tool + "]", "tools");
    EXPECT_THAT([&] { ToolSet{tools}; }, ThrowsMessage<Error>(HasSubstr(field)));
  }
}

TEST(ToolsTest, TheParserReadsWhatATagSpells) {
  const std::pair<ToolFormat, std::string> cases[] = {
      {ToolFormat::kHermes, R"({"count": 1})"},
      {ToolFormat::kLlama3Json, R"({"count": 1})"},
      {ToolFormat::kQwenXml, "<parameter=count>1</parameter>"},
      {ToolFormat::kGlm45, "<arg_key>count</arg_key><arg_value>1</arg_value>"},
      {ToolFormat::kGlm47, "<arg_key>count</arg_key><arg_value>1</arg_value>"},
  };
  for (const auto& [format, arguments] : cases) {
    Json tag = parse_json(required_calls_tag(format, example_tools(), true), "the tag");
    Json& calls = tag["format"]["elements"][1];
    const std::string call = calls["tags"][1].value("begin", "") + arguments +
                             calls["tags"][1].value("end", "") + calls.value("separator", "");
    const std::string read = R"(f{"count": 1})";
    EXPECT_EQ(parse(format, "\n" + call + call), (Parsed{.calls = {read, read}})) << call;
  }
}

TEST(ToolsTest, AChoiceNeedsItsTool) {
  EXPECT_THAT([] { named_call_tag(ToolFormat::kHermes, example_tools(), "g"); },
              ThrowsMessage<Error>(HasSubstr("'g', which is not in tools")));
  EXPECT_THAT([] { required_calls_tag(ToolFormat::kHermes, Json::array(), true); },
              ThrowsMessage<Error>(HasSubstr("tools is empty")));
  EXPECT_EQ(strict_calls_tag(ToolFormat::kHermes, example_tools(), true), std::nullopt);
}

}  // namespace
}  // namespace plimsoll
