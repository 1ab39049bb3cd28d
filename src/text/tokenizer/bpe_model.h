#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "text/tokenizer/byte_alphabet.h"
#include "text/tokenizer/merge_table.h"
#include "text/tokenizer/token_list.h"
#include "text/tokenizer/vocabulary.h"

namespace plimsoll::tokenizing {

struct BpeOptions {
  std::optional<std::string> unknown_token;
  bool fuse_unknown = false;
  bool byte_fallback = false;
  // A word that is itself a token is taken whole, whatever the merges would make of it.
  bool ignore_merges = false;
};

class BpeModel {
 public:
  BpeModel(Vocabulary vocabulary, MergeTable merges, BpeOptions options);

  // Appends the tokens of one word. The unknown token and the byte tokens stand in for missing
  // characters, so they may appear even if barred.
  void encode_word(std::string_view word, BarredTokens barred, TokenList& tokens) const;

  const Vocabulary& vocabulary() const { return vocabulary_; }
  size_t heap_bytes() const { return vocabulary_.heap_bytes() + merges_.heap_bytes(); }

 private:
  void push_characters(std::string_view word, BarredTokens barred, TokenList& tokens) const;
  bool push_byte_tokens(std::string_view character, TokenList& tokens) const;

  Vocabulary vocabulary_;
  MergeTable merges_;
  BpeOptions options_;
  std::optional<TokenId> unknown_;
  std::array<std::optional<TokenId>, kByteAlphabetEnd> low_characters_;
  std::array<std::optional<TokenId>, 256> byte_tokens_;  // "<0x0A>" and its like
};

}  // namespace plimsoll::tokenizing
