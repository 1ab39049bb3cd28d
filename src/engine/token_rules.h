#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/mask_meaning.h"
#include "engine/request.h"
#include "text/grammar/grammar.h"

namespace plimsoll {

// What a model's tokens are, for masking. All of it outlives the requests.
struct MaskVocabulary {
  const Tokenizer& tokenizer;
  int size = 0;  // the model's rows
  std::span<const TokenId> end_tokens;
};

// Whether a request's tokens must be sampled under masks.
bool needs_masks(const SamplingParams& sampling);

// What a request allows, in terms of tokens. Immutable, and shared by its choices.
struct TokenRules {
  // `grammar` is that of the request's format, if it has one.
  TokenRules(const Request& request, const MaskVocabulary& vocabulary,
             std::shared_ptr<const Grammar> grammar, const GrammarFunds& funds);

  Reservation charge;
  const Request& request;
  const MaskVocabulary& vocabulary;
  std::shared_ptr<const Grammar> grammar;
  std::vector<uint32_t> allowed;  // a mask of allowed_token_ids; empty for all
  std::vector<std::vector<TokenId>> bad_words;
  size_t longest_bad_word = 0;
  // Empty unless reasoning matters to the request.
  std::vector<TokenId> reasoning_start;
  std::vector<TokenId> reasoning_end;
};

// Follows one reply, and says which tokens may come next.
class ReplyGuide {
 public:
  ReplyGuide(const TokenRules& rules, const std::atomic<bool>& is_cancelled);

  // For a token that the last mask allowed, and that did not end the reply.
  void accept(TokenId token);
  // Throws kInvalidInput if no token is left.
  MaskMeaning fill(std::span<uint32_t> mask);

 private:
  enum class Phase { kUndecided, kReasoning, kAnswer };

  void read_opening(TokenId token);
  void read_reasoning(TokenId token);
  Matcher& matcher();
  bool fill_from_format(std::span<uint32_t> mask);
  void bar_overruns(std::span<uint32_t> mask) const;
  void narrow(std::span<uint32_t> mask) const;
  bool must_end_reasoning() const;

  const TokenRules& rules_;
  const SamplingParams& sampling_;
  const std::atomic<bool>& is_cancelled_;
  Phase phase_;
  std::optional<Matcher> matcher_;
  bool has_left_format_ = false;  // to open its reasoning
  std::string mark_text_;         // the end of the text, as far as it could be part of a mark
  size_t mark_tokens_ = 0;        // of the mark's own spelling, so far
  int token_count_ = 0;
  int reasoning_tokens_ = 0;
  std::vector<TokenId> last_tokens_;  // as many as a bad word needs
};

}  // namespace plimsoll
