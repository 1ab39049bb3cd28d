#include "engine/logit_edits.h"

#include <algorithm>
#include <limits>

#include "device/sampling_math.h"

namespace plimsoll {

LogitEdits::LogitEdits(const Pick& sampling, std::span<const TokenId> prompt,
                       std::span<const std::pair<TokenId, float>> biases,
                       std::span<const TokenId> barred)
    : barred_(barred.begin(), barred.end()),
      counts_outputs_(sampling.repetition_penalty != 1 || sampling.presence_penalty != 0 ||
                      sampling.frequency_penalty != 0) {
  if (sampling.repetition_penalty != 1) {
    for (const TokenId token : prompt) edits_.push_back({token, 0});
  }
  for (const TokenId token : barred) edits_.push_back({token});
  for (const auto& [token, bias] : biases) edits_.push_back({token});
  // Of a token's entries, the one that says it was seen comes first and stays.
  std::ranges::sort(
      edits_, {}, [](const LogitEdit& edit) { return std::pair(edit.token, -edit.output_count); });
  edits_.erase(std::ranges::unique(edits_, {}, &LogitEdit::token).begin(), edits_.end());
  edits_.shrink_to_fit();
  for (const auto& [token, bias] : biases) edit_of(token).bias += bias;
}

void LogitEdits::count_output(TokenId token) {
  if (!counts_outputs_) return;
  LogitEdit& edit = edit_of(token);
  edit = counted_once_more(edit);
}

void LogitEdits::append_to(std::vector<LogitEdit>& edits, bool bars_tokens) const {
  const auto first = edits.insert(edits.end(), edits_.begin(), edits_.end());
  if (!bars_tokens) return;
  for (const TokenId token : barred_) {
    std::ranges::lower_bound(first, edits.end(), token, {}, &LogitEdit::token)->bias =
        -std::numeric_limits<float>::infinity();
  }
}

LogitEdit& LogitEdits::edit_of(TokenId token) {
  const auto place = std::ranges::lower_bound(edits_, token, {}, &LogitEdit::token);
  return place != edits_.end() && place->token == token ? *place : *edits_.insert(place, {token});
}

}  // namespace plimsoll
