#pragma once

#include <span>
#include <utility>
#include <vector>

#include "device/batch.h"

namespace plimsoll {

// What one sequence's penalties, biases and barred tokens do to its logits. The device keeps no
// table for this, which would take sequences times vocabulary: each step carries the list.
class LogitEdits {
 public:
  LogitEdits() = default;
  // `barred` tokens cannot be sampled while append_to() is told so.
  LogitEdits(const Pick& sampling, std::span<const TokenId> prompt,
             std::span<const std::pair<TokenId, float>> biases, std::span<const TokenId> barred);

  bool counts_outputs() const { return counts_outputs_; }
  int size() const { return static_cast<int>(edits_.size()); }

  void count_output(TokenId token);
  void append_to(std::vector<LogitEdit>& edits, bool bars_tokens) const;

 private:
  LogitEdit& edit_of(TokenId token);

  std::vector<LogitEdit> edits_;  // by token
  std::vector<TokenId> barred_;
  bool counts_outputs_ = false;
};

}  // namespace plimsoll
