#include "text/reply/tool_grammar.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "text/reply/marks.h"
#include "text/reply/tool_list.h"

namespace plimsoll {
namespace {

using reply::Tool;

// Without a limit, a model that is kept from the token it wants may write spaces for ever.
constexpr int kMaxSpacesInARow = 4;

// A call, spelled as the models' templates spell it.
struct Spelling {
  std::string_view trigger;  // in free text, this commits the model to a call
  std::string_view before_name, after_name, end;
  std::string_view separator;
  std::string_view schema_style;
};

Spelling spelling_of(ToolFormat format) {
  using reply::kCallEnd;
  using reply::kCallStart;
  switch (format) {
    case ToolFormat::kQwenXml:
      return {kCallStart, "<tool_call>\n<function=", ">\n", "</function>\n</tool_call>", "\n",
              "qwen_xml"};
    case ToolFormat::kLlama3Json:
      return {R"({"name":)", R"({"name": ")", R"(", "parameters": )", "}", "; ", "json"};
    case ToolFormat::kGlm45:
      return {kCallStart, kCallStart, "\n", kCallEnd, "\n", "glm_xml"};
    case ToolFormat::kGlm47:
      return {kCallStart, kCallStart, "", kCallEnd, "", "glm_xml"};
    default:
      return {
          kCallStart, "<tool_call>\n{\"name\": \"", R"(", "arguments": )", "}\n</tool_call>", "\n",
          "json"};
  }
}

Json arguments_schema(const Tool& tool) {
  if (!tool.parameters || tool.parameters->empty()) {
    return {{"type", "object"}, {"properties", Json::object()}, {"additionalProperties", false}};
  }
  Json schema = *tool.parameters;
  if (!schema.contains("type")) schema["type"] = "object";
  if (schema["type"] != "object") {
    fail_input("the parameters of the tool '{}' must have the type \"object\"", tool.name);
  }
  return schema;
}

Json arguments_format(const Spelling& spelling, Json schema) {
  return {{"type", "json_schema"},
          {"json_schema", std::move(schema)},
          {"style", spelling.schema_style},
          {"max_whitespace_cnt", kMaxSpacesInARow}};
}

Json call_format(const Spelling& spelling, const Tool& tool, Json arguments) {
  return {{"type", "tag"},
          {"begin", fmt::format("{}{}{}", spelling.before_name, tool.name, spelling.after_name)},
          {"content", std::move(arguments)},
          {"end", spelling.end}};
}

Json strict_call_format(const Spelling& spelling, const Tool& tool) {
  return call_format(spelling, tool, arguments_format(spelling, arguments_schema(tool)));
}

Json loose_call_format(const Spelling& spelling, const Tool& tool) {
  if (spelling.schema_style == "json") {
    return call_format(spelling, tool, arguments_format(spelling, {{"type", "object"}}));
  }
  Json arguments = {{"type", "any_text"}};
  if (spelling.after_name.empty()) {
    // Free text could lengthen the name into that of a strict tool.
    const Json first_key = {{"type", "const_string"}, {"value", reply::kKeyStart}};
    arguments["excludes"] = Json::array({spelling.end});
    Json some = {{"type", "sequence"}, {"elements", Json::array({first_key, arguments})}};
    arguments = {{"type", "optional"}, {"content", std::move(some)}};
  }
  return call_format(spelling, tool, std::move(arguments));
}

std::string structural_tag(Json format) {
  return dump_json({{"type", "structural_tag"}, {"format", std::move(format)}});
}

std::string calls_alone_tag(ToolFormat format, const std::vector<Tool>& tools, bool allows_many) {
  const Spelling spelling = spelling_of(format);
  Json calls = {{"type", "tags_with_separator"},
                {"tags", Json::array()},
                {"separator", spelling.separator},
                {"at_least_one", true},
                {"stop_after_first", !allows_many}};
  for (const Tool& tool : tools) calls["tags"].push_back(strict_call_format(spelling, tool));
  // Models put line breaks between their reasoning and a call.
  Json elements = Json::array({{{"type", "regex"}, {"pattern", "\\n{0,2}"}}});
  elements.push_back(std::move(calls));
  return structural_tag({{"type", "sequence"}, {"elements", std::move(elements)}});
}

}  // namespace

std::string required_calls_tag(ToolFormat format, const Json& tools, bool allows_parallel_calls) {
  const std::vector<Tool> list = reply::read_tools(tools);
  if (list.empty()) fail_input("tool_choice is \"required\", but tools is empty");
  return calls_alone_tag(format, list, allows_parallel_calls);
}

std::string named_call_tag(ToolFormat format, const Json& tools, std::string_view name) {
  const std::vector<Tool> list = reply::read_tools(tools);
  const auto tool = std::ranges::find(list, name, &Tool::name);
  if (tool == list.end()) fail_input("tool_choice names '{:.256}', which is not in tools", name);
  return calls_alone_tag(format, {*tool}, /*allows_many=*/false);
}

std::optional<std::string> strict_calls_tag(ToolFormat format, const Json& tools,
                                            bool allows_parallel_calls) {
  const std::vector<Tool> list = reply::read_tools(tools);
  if (std::ranges::none_of(list, &Tool::is_strict)) return std::nullopt;
  const Spelling spelling = spelling_of(format);
  Json text = {{"type", "triggered_tags"},
               {"triggers", Json::array({spelling.trigger})},
               {"tags", Json::array()},
               {"stop_after_first", !allows_parallel_calls}};
  for (const Tool& tool : list) {
    text["tags"].push_back(tool.is_strict ? strict_call_format(spelling, tool)
                                          : loose_call_format(spelling, tool));
  }
  // The parser takes this for a call even without the trigger.
  if (format == ToolFormat::kQwenXml) text["excludes"] = Json::array({reply::kFunctionStart});
  return structural_tag(std::move(text));
}

}  // namespace plimsoll
