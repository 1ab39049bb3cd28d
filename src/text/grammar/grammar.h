#pragma once

// XGrammar, behind a Meter. The funds and the tokenizer outlive all that is made from them, and
// every call that takes `is_cancelled` needs a stack of Meter::kStackBytes.

#include <memory>
#include <span>

#include "base/byte_size.h"
#include "text/grammar/meter.h"
#include "text/grammar/output_format.h"
#include "text/tokenizer/tokenizer.h"

namespace plimsoll {

struct GrammarLimits {
  WorkLimits compiling{512 * kMiB, 30};
  WorkLimits matching{128 * kMiB, 1};  // memory for one reply, time for one token
};

// A vocabulary, sorted for matching. Immutable.
class TokenIndex {
 public:
  // `vocabulary_size` is the model's, which can be above or below the tokenizer's.
  TokenIndex(const Tokenizer& tokenizer, int vocabulary_size, std::span<const TokenId> end_tokens,
             const GrammarFunds& funds, const GrammarLimits& limits,
             const std::atomic<bool>& is_cancelled);
  ~TokenIndex();

 private:
  friend class Grammar;
  friend class Matcher;
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

// A format, compiled for one vocabulary. Immutable.
class Grammar {
 public:
  // Throws kInvalidInput for a format that is malformed, passes a limit, or asks for something
  // that would not be enforced.
  Grammar(std::shared_ptr<const TokenIndex> index, const OutputFormat& format,
          const std::atomic<bool>& is_cancelled);
  ~Grammar();

  int64_t charged_bytes() const;

 private:
  friend class Matcher;
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

// Follows one reply through a grammar, which outlives it.
class Matcher {
 public:
  Matcher(const Grammar& grammar, const std::atomic<bool>& is_cancelled);
  ~Matcher();

  // False, and nothing changes, if the grammar does not allow the token here.
  bool accept(TokenId token);
  // Sets the bits of the tokens that may come next, which are never end tokens, and says whether
  // the reply may end here.
  bool fill(std::span<uint32_t> mask);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace plimsoll
