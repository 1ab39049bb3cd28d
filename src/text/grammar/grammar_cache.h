#pragma once

#include <list>
#include <mutex>

#include "text/grammar/grammar.h"

namespace plimsoll {

// One model's index, built on first use, and the formats that were last compiled for it. Any thread
// may use it.
class GrammarCache {
 public:
  // The arguments that are references outlive it.
  GrammarCache(const Tokenizer& tokenizer, int vocabulary_size, std::span<const TokenId> end_tokens,
               const GrammarFunds& funds, const GrammarLimits& limits, int64_t capacity_bytes);

  // Null if the format has yet to be compiled. Throws again if it was refused.
  std::shared_ptr<const Grammar> find(const OutputFormat& format);
  std::shared_ptr<const Grammar> compile(const OutputFormat& format,
                                         const std::atomic<bool>& is_cancelled);

  // What requests are using goes when they end.
  void clear();

 private:
  struct Entry {
    Reservation charge;
    OutputFormat format;
    std::shared_ptr<const Grammar> grammar;
    std::optional<Error> refusal;
    int64_t bytes = 0;
  };

  std::shared_ptr<const TokenIndex> index(const std::atomic<bool>& is_cancelled);
  void keep(const OutputFormat& format, std::shared_ptr<const Grammar> grammar,
            std::optional<Error> refusal);

  const Tokenizer& tokenizer_;
  const int vocabulary_size_;
  const std::span<const TokenId> end_tokens_;
  const GrammarFunds& funds_;
  const GrammarLimits limits_;
  const int64_t capacity_bytes_;

  std::mutex indexing_mutex_;
  std::weak_ptr<const TokenIndex> used_index_;  // under indexing_mutex_

  std::mutex mutex_;
  std::shared_ptr<const TokenIndex> kept_index_;
  std::list<Entry> entries_;  // the last used comes first
  int64_t bytes_ = 0;
};

}  // namespace plimsoll
