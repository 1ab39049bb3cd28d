#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/tokenizer/hash_index.h"

namespace plimsoll::tokenizing {

inline constexpr int kMaxTokens = 1 << 22;

// Spellings by id, and ids by spelling. Ids may have gaps.
class Vocabulary {
 public:
  // Throws if the id is out of range or taken.
  void add(std::string_view spelling, int64_t id);
  // Ends the adding; find() works only after it.
  void build_index();

  std::optional<TokenId> find(std::string_view spelling) const;
  std::optional<std::string_view> spelling(TokenId id) const;

  int token_count() const { return token_count_; }
  // One more than the highest id.
  int size() const { return static_cast<int>(entries_.size()); }
  size_t heap_bytes() const;

 private:
  static constexpr uint32_t kGap = UINT32_MAX;
  struct Entry {
    uint32_t offset = kGap;
    uint32_t bytes = 0;
  };

  std::string text_;
  std::vector<Entry> entries_;
  HashIndex index_;
  int token_count_ = 0;
};

}  // namespace plimsoll::tokenizing
