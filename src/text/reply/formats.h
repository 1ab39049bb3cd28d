#pragma once

#include <string_view>
#include <vector>

namespace plimsoll {

// How a model writes a call of a tool. docs/tools.md shows each.
enum class ToolFormat { kNone, kHermes, kQwenXml, kLlama3Json, kGlm45, kGlm47 };

enum class ReasoningFormat {
  kNone,
  kThink,      // <think>…</think>, if the prompt or the reply's first text opens it
  kThinkFirst  // the same, but the reply begins in reasoning unless the prompt has closed it
};

inline constexpr std::string_view kReasoningStart = "<think>";
inline constexpr std::string_view kReasoningEnd = "</think>";

// By vLLM's names, and "none". Any other name is an Error that lists the known ones.
ToolFormat tool_format_named(std::string_view name);
ReasoningFormat reasoning_format_named(std::string_view name);

std::string_view name_of(ToolFormat format);
std::string_view name_of(ReasoningFormat format);

struct DetectedFormats {
  ToolFormat tools = ToolFormat::kNone;
  ReasoningFormat reasoning = ReasoningFormat::kNone;
  bool takes_tools = false;  // the template reads `tools`, even if its format is not one of ours
};

DetectedFormats detect_formats(std::string_view chat_template_source);

// Whether the reply to a rendered prompt begins inside reasoning. Only the prompt's end counts, so
// its last few hundred bytes will do.
bool starts_in_reasoning(ReasoningFormat format, std::string_view prompt);

// The strings that the parser looks for. Those that are special tokens must stay in the text.
std::vector<std::string_view> reply_markers(ToolFormat tools, ReasoningFormat reasoning);

}  // namespace plimsoll
