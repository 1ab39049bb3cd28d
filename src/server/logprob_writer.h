#pragma once

#include <optional>
#include <span>
#include <string>

#include "engine/generation.h"
#include "server/writing.h"
#include "text/tokenizer/tokenizer.h"

namespace plimsoll {

// A prompt's tokens and then a choice's, with their scores. Either part may be empty.
struct ScoredTokens {
  struct Entry {
    TokenId token = 0;
    std::optional<float> logprob;  // a prompt's first token has none
    int32_t rank = 0;
    std::span<const TokenLogprob> top;
  };

  std::span<const TokenId> prompt;
  const Logprobs* prompt_scores = nullptr;
  std::span<const TokenId> output;
  const Logprobs* output_scores = nullptr;
  int top_count = 0;  // the most alternatives to show

  size_t size() const { return prompt.size() + output.size(); }
  Entry at(size_t index) const;
};

// The three shapes in which the API shows log-probabilities. Each takes one step a token.
class LogprobWriter {
 public:
  LogprobWriter(const Tokenizer& tokenizer, bool shows_ids, std::string& out)
      : tokenizer_(tokenizer), shows_ids_(shows_ids), out_(out) {}

  Writing write_for_chat(ScoredTokens tokens);
  // Advances `text_offset` by the characters of the tokens.
  Writing write_for_completion(ScoredTokens tokens, int64_t& text_offset);
  Writing write_for_prompt(ScoredTokens tokens);

 private:
  std::string shown(TokenId token) const;
  void append_chat_members(TokenId token, float logprob);
  void append_chat_entry(const ScoredTokens::Entry& entry);
  void append_completion_alternatives(const ScoredTokens::Entry& entry);
  void append_prompt_member(TokenId token, float logprob, int64_t rank);
  void append_prompt_entry(const ScoredTokens::Entry& entry);

  const Tokenizer& tokenizer_;
  const bool shows_ids_;
  std::string& out_;
};

}  // namespace plimsoll
