#pragma once

#include <bitset>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/tokenizer/marked_text.h"

namespace plimsoll::tokenizing {

struct AddedToken {
  std::string content;
  TokenId id = 0;
  bool special = false;
  bool single_word = false;
  bool strips_left = false;
  bool strips_right = false;
  bool normalized = false;
};

// Finds added tokens in text: the leftmost first, and the longest of those that start together.
class AddedTokenFinder {
 public:
  explicit AddedTokenFinder(std::vector<AddedToken> tokens = {});

  // Cuts `input` into tokens and the text between them, and hands them over in order. A special
  // token that holds any of the caller's bytes is left as text.
  void split(MarkedView input, const std::function<void(MarkedView)>& take_text,
             const std::function<void(TokenId)>& take_token) const;

  size_t heap_bytes() const;

 private:
  const AddedToken* longest_at(MarkedView input, size_t offset) const;

  std::vector<AddedToken> tokens_;  // sorted by content, so that it can be walked like a trie
  std::bitset<256> first_bytes_;
};

}  // namespace plimsoll::tokenizing
