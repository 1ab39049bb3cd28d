#include "text/reply/formats.h"

#include <algorithm>
#include <cctype>
#include <span>
#include <string>

#include "base/error.h"
#include "base/spelling.h"
#include "text/reply/last_turn.h"
#include "text/reply/marks.h"

namespace plimsoll {
namespace {

using namespace reply;

template <typename Format>
struct Named {
  std::string_view name;
  Format format;
};

// A format's first name is the one that is shown.
constexpr Named<ToolFormat> kToolFormats[] = {
    {"hermes", ToolFormat::kHermes},
    {"qwen3_coder", ToolFormat::kQwenXml},
    {"qwen3_xml", ToolFormat::kQwenXml},
    {"llama3_json", ToolFormat::kLlama3Json},
    {"llama4_json", ToolFormat::kLlama3Json},
    {"glm45", ToolFormat::kGlm45},
    {"glm47", ToolFormat::kGlm47},
    {"none", ToolFormat::kNone},
};

constexpr Named<ReasoningFormat> kReasoningFormats[] = {
    {"qwen3", ReasoningFormat::kThink}, {"qwen", ReasoningFormat::kThink},
    {"glm45", ReasoningFormat::kThink}, {"deepseek_r1", ReasoningFormat::kThinkFirst},
    {"none", ReasoningFormat::kNone},
};

template <typename Format>
Format format_named(std::span<const Named<Format>> table, std::string_view name,
                    std::string_view kind) {
  std::vector<std::string_view> names;
  std::string list;
  for (const Named<Format>& entry : table) {
    if (entry.name == name) return entry.format;
    names.push_back(entry.name);
    list += fmt::format("{}{}", list.empty() ? "" : ", ", entry.name);
  }
  const auto meant = near_miss(name, names);
  fail_input("there is no {} parser named '{}'{}. The known ones are {}", kind, name,
             meant ? fmt::format(" (did you mean '{}'?)", *meant) : "", list);
}

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool is_in_identifier(unsigned char byte) {
  return std::isalnum(byte) || byte == '_';
}

// Whether the code of a template, as against its text, strings and comments, names the variable.
bool reads_variable(std::string_view source, std::string_view variable) {
  std::string_view closer;  // of the tag or comment that `at` is in
  char quote = 0;
  for (size_t at = 0; at < source.size(); ++at) {
    const std::string_view rest = source.substr(at);
    if (closer.empty()) {
      if (rest.starts_with("{{")) closer = "}}";
      if (rest.starts_with("{%")) closer = "%}";
      if (rest.starts_with("{#")) closer = "#}";
    } else if (quote != 0) {
      if (rest[0] == quote) quote = 0;
      if (rest[0] == '\\') ++at;
    } else if (rest.starts_with(closer)) {
      closer = {};
    } else if (closer == "#}") {
      continue;
    } else if (rest[0] == '"' || rest[0] == '\'') {
      quote = rest[0];
    } else if (rest.starts_with(variable) && rest.size() > variable.size() &&
               !is_in_identifier(rest[variable.size()]) && !is_in_identifier(source[at - 1]) &&
               source[at - 1] != '.') {
      return true;
    }
  }
  return false;
}

ToolFormat detect_tool_format(std::string_view source) {
  const auto has = [&](std::string_view part) { return contains(source, part); };
  const auto has_key = [&](std::string_view key) {
    return has(fmt::format(R"("{}":)", key)) || has(fmt::format(R"(\"{}\":)", key));
  };
  if (has(kCallStart)) {
    if (has(kKeyStart)) {
      const bool breaks_lines = has("</arg_key>\n") || has("</arg_key>\\n");
      return breaks_lines ? ToolFormat::kGlm45 : ToolFormat::kGlm47;
    }
    if (has(kFunctionStart) && has(kParameterStart)) return ToolFormat::kQwenXml;
    return has_key("name") && has_key("arguments") ? ToolFormat::kHermes : ToolFormat::kNone;
  }
  const bool is_llama = has("<|start_header_id|>") && has_key("name") && has_key("parameters");
  return is_llama && !has(kFunctionStart) ? ToolFormat::kLlama3Json : ToolFormat::kNone;
}

}  // namespace

ToolFormat tool_format_named(std::string_view name) {
  return format_named<ToolFormat>(kToolFormats, name, "tool call");
}

ReasoningFormat reasoning_format_named(std::string_view name) {
  return format_named<ReasoningFormat>(kReasoningFormats, name, "reasoning");
}

std::string_view name_of(ToolFormat format) {
  return std::ranges::find(kToolFormats, format, &Named<ToolFormat>::format)->name;
}

std::string_view name_of(ReasoningFormat format) {
  return std::ranges::find(kReasoningFormats, format, &Named<ReasoningFormat>::format)->name;
}

DetectedFormats detect_formats(std::string_view chat_template_source) {
  DetectedFormats formats;
  formats.takes_tools = reads_variable(chat_template_source, "tools");
  if (formats.takes_tools) formats.tools = detect_tool_format(chat_template_source);
  if (contains(chat_template_source, kReasoningStart) ||
      contains(chat_template_source, kReasoningEnd)) {
    formats.reasoning = ReasoningFormat::kThink;
  }
  return formats;
}

bool starts_in_reasoning(ReasoningFormat format, std::string_view prompt) {
  if (format == ReasoningFormat::kNone) return false;
  prompt = trimmed(prompt);
  if (prompt.ends_with(kReasoningStart)) return true;
  // A message that is being continued has its marks further back.
  const std::string_view turn = last_turn(prompt);
  if (prompt.ends_with(kReasoningEnd) || contains(turn, kReasoningEnd)) return false;
  return format == ReasoningFormat::kThinkFirst || contains(turn, kReasoningStart);
}

std::vector<std::string_view> reply_markers(ToolFormat tools, ReasoningFormat reasoning) {
  std::vector<std::string_view> markers;
  switch (tools) {
    case ToolFormat::kNone:
      break;
    case ToolFormat::kHermes:
      markers = {kCallStart, kCallEnd};
      break;
    case ToolFormat::kQwenXml:
      markers = {kCallStart,   kCallEnd,        kFunctionStart,
                 kFunctionEnd, kParameterStart, kParameterEnd};
      break;
    case ToolFormat::kLlama3Json:
      markers = {kPythonTag};
      break;
    case ToolFormat::kGlm45:
    case ToolFormat::kGlm47:
      markers = {kCallStart, kCallEnd, kKeyStart, kKeyEnd, kValueStart, kValueEnd};
      break;
  }
  if (reasoning != ReasoningFormat::kNone) {
    markers.push_back(kReasoningStart);
    markers.push_back(kReasoningEnd);
  }
  return markers;
}

}  // namespace plimsoll
