#include "engine/reasoning.h"

#include <algorithm>

namespace plimsoll {

bool mark_reasoning(Request& request, ReasoningFormat format, bool is_chat,
                    const Tokenizer& tokenizer) {
  constexpr size_t kTailTokens = 64;
  std::string tail;
  for (const TokenId token :
       std::span(request.prompt).last(std::min(request.prompt.size(), kTailTokens))) {
    tail += tokenizer.token_bytes(token);
  }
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
