#include "engine/reasoning.h"

#include <algorithm>

#include "text/reply/last_turn.h"

namespace plimsoll {
namespace {

// The prompt's text, back to where its last turn begins. A message that is being continued can be
// long, so stretches that add no mark are left out.
std::string abridged_end(std::span<const TokenId> prompt, const Tokenizer& tokenizer) {
  constexpr size_t kStretchTokens = 64;
  constexpr size_t kOverlapTokens = kReasoningEnd.size();  // so that no mark is cut
  std::string text;
  while (true) {
    std::string stretch;
    for (const TokenId token : prompt.last(std::min(prompt.size(), kStretchTokens))) {
      stretch += tokenizer.token_bytes(token);
    }
    const auto adds = [&](std::string_view mark) {
      return stretch.find(mark) != std::string::npos && text.find(mark) == std::string::npos;
    };
    const bool is_last = prompt.size() <= kStretchTokens || !last_turn(stretch).empty();
    if (text.empty() || is_last || adds(kReasoningStart) || adds(kReasoningEnd)) {
      text.insert(0, stretch + ' ');
    }
    if (is_last) return text;
    prompt = prompt.first(prompt.size() - kStretchTokens + kOverlapTokens);
  }
}

}  // namespace

bool mark_reasoning(Request& request, ReasoningFormat format, bool is_chat,
                    const Tokenizer& tokenizer) {
  std::string tail =
      format == ReasoningFormat::kNone ? "" : abridged_end(request.prompt, tokenizer);
  tail.erase(tail.find_last_not_of(" \n") + 1);
  if (format == ReasoningFormat::kNone || tail.ends_with(kReasoningEnd)) {
    request.sampling.thinking_token_budget.reset();
    return false;
  }
  // A plain prompt need not be a chat's, so the reply may as well not reason.
  const bool is_open = starts_in_reasoning(is_chat ? format : ReasoningFormat::kThink, tail);
  if (is_chat || is_open || request.sampling.thinking_token_budget) {
    request.reasoning =
        ReasoningMarks{std::string(kReasoningStart), std::string(kReasoningEnd), is_open};
  }
  return is_open;
}

}  // namespace plimsoll
