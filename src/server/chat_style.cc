#include "server/chat_style.h"

#include <algorithm>
#include <cctype>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/json.h"

namespace plimsoll {
namespace {

std::vector<std::string_view> words_of(std::string_view source) {
  const auto is_letter = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_';
  };
  std::vector<std::string_view> words;
  for (const auto* at = source.begin(); at != source.end();) {
    const auto* start = std::find_if(at, source.end(), is_letter);
    at = std::find_if_not(start, source.end(), is_letter);
    if (at != start) words.emplace_back(start, at);
  }
  std::ranges::sort(words);
  words.erase(std::ranges::unique(words).begin(), words.end());
  return words;
}

bool shows_strange_role(const ChatTemplate& chat_template) {
  const Json chat = parse_json(R"([{"role":"user","content":"a"},
                                   {"role":"stranger","content":"what a stranger says"}])",
                               "a sample chat");
  try {
    return std::ranges::any_of(chat_template.render(chat, {.max_memory_bytes = 256 * kKiB}),
                               [](const TextSpan& span) {
                                 return span.text.find("what a stranger says") != std::string::npos;
                               });
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

ChatStyle::ChatStyle(const ChatTemplate* chat_template, const ApiOptions& options)
    : chat_template_(chat_template) {
  if (chat_template != nullptr) {
    words_ = words_of(chat_template->source());
    formats_ = detect_formats(chat_template->source());
    shows_any_role_ = shows_strange_role(*chat_template);
  }
  if (!options.tool_call_parser.empty()) {
    formats_.tools = tool_format_named(options.tool_call_parser);
  } else if (!formats_.takes_tools) {
    formats_.tools = ToolFormat::kHermes;  // in which tool_prompt.h asks for calls
  }
  if (!options.reasoning_parser.empty()) {
    formats_.reasoning = reasoning_format_named(options.reasoning_parser);
  }
}

bool ChatStyle::mentions(std::string_view word) const {
  return std::ranges::binary_search(words_, word);
}

}  // namespace plimsoll
