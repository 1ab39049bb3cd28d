#include "text/tokenizer/vocabulary.h"

#include "base/error.h"

namespace plimsoll::tokenizing {
namespace {

uint64_t hash_spelling(std::string_view spelling) {
  return std::hash<std::string_view>()(spelling);
}

}  // namespace

void Vocabulary::add(std::string_view spelling, int64_t id) {
  if (id < 0 || id >= kMaxTokens) {
    fail_input("the token '{}' has the id {}, outside 0 to {}", spelling, id, kMaxTokens - 1);
  }
  if (id >= size()) entries_.resize(id + 1);
  if (const auto other = this->spelling(static_cast<TokenId>(id))) {
    fail_input("the tokens '{}' and '{}' share the id {}", *other, spelling, id);
  }
  entries_[id] = {static_cast<uint32_t>(text_.size()), static_cast<uint32_t>(spelling.size())};
  text_ += spelling;
  ++token_count_;
}

void Vocabulary::build_index() {
  text_.shrink_to_fit();
  entries_.shrink_to_fit();
  index_ = HashIndex(token_count_);
  for (TokenId id = 0; id < size(); ++id) {
    const std::optional<std::string_view> text = spelling(id);
    if (!text) continue;
    index_.insert(hash_spelling(*text), id, [&](uint32_t other) {
      if (spelling(static_cast<TokenId>(other)) != text) return false;
      fail_input("the token '{}' has two ids, {} and {}", *text, other, id);
    });
  }
}

std::optional<TokenId> Vocabulary::find(std::string_view spelling) const {
  const uint32_t id = index_.find(hash_spelling(spelling), [&](uint32_t candidate) {
    const Entry entry = entries_[candidate];
    return std::string_view(text_.data() + entry.offset, entry.bytes) == spelling;
  });
  if (id == HashIndex::kAbsent) return std::nullopt;
  return static_cast<TokenId>(id);
}

std::optional<std::string_view> Vocabulary::spelling(TokenId id) const {
  if (id < 0 || id >= size() || entries_[id].offset == kGap) return std::nullopt;
  return std::string_view(text_.data() + entries_[id].offset, entries_[id].bytes);
}

size_t Vocabulary::heap_bytes() const {
  return text_.capacity() + entries_.capacity() * sizeof(Entry) + index_.heap_bytes();
}

}  // namespace plimsoll::tokenizing
