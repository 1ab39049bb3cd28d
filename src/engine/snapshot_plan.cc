#include "engine/snapshot_plan.h"

#include <algorithm>
#include <cstdlib>

#include "device/batch.h"

namespace plimsoll {
namespace {

int border_before(int tokens) {
  return tokens / kBlockTokens * kBlockTokens;
}

}  // namespace

SnapshotPlan::SnapshotPlan(const SnapshotSpacing& spacing, const Admission& admission)
    : is_on_(true),
      spacing_(spacing),
      prompt_tokens_(admission.prompt_tokens),
      last_tokens_(admission.resumed_tokens) {
  // The most useful first. The prompt's end serves the next turn, and the request's other choices.
  for (const int tokens : {prompt_tokens_ - spacing.template_tail_tokens, admission.shared_tokens,
                           admission.opening_tokens}) {
    const int border = border_before(tokens);
    const auto is_near = [&](int other) { return std::abs(other - border) < spacing.least_tokens; };
    if (border - last_tokens_ >= spacing.least_tokens &&
        std::ranges::none_of(chosen_tokens_, is_near)) {
      chosen_tokens_.push_back(border);
    }
  }
  std::ranges::sort(chosen_tokens_);
}

bool SnapshotPlan::is_due(int tokens) const {
  if (!is_on_ || tokens % kBlockTokens != 0 || tokens <= last_tokens_) return false;
  const int gap = tokens > prompt_tokens_ ? spacing_.reply_tokens : spacing_.prompt_tokens;
  return tokens - last_tokens_ >= gap || std::ranges::binary_search(chosen_tokens_, tokens);
}

int SnapshotPlan::chunk_end(int start, int end, bool is_last) const {
  const auto next = std::ranges::upper_bound(chosen_tokens_, start);
  if (next != chosen_tokens_.end() && *next <= end) return *next;
  const int border = border_before(end);
  return !is_last && border > start && is_due(border) ? border : end;
}

}  // namespace plimsoll
