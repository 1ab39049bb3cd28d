#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "text/tokenizer/definition.h"
#include "text/tokenizer/tokenizer.h"

namespace plimsoll {

struct Tokenizer::Parts {
  explicit Parts(tokenizing::Definition definition);

  std::optional<std::string_view> spelling(TokenId token) const;
  // What the decoder starts from: the spelling, normalized for a normalized added token.
  std::optional<std::string> text_to_decode(TokenId token) const;
  std::optional<TokenId> find(std::string_view spelling) const;
  int size() const { return static_cast<int>(special.size()); }

  // Of the tables that grow with the file.
  int64_t resident_bytes() const;
  int64_t loading_bytes() const;

  tokenizing::Normalizer normalizer;
  tokenizing::PreTokenizer pre_tokenizer;
  tokenizing::BpeModel model;
  tokenizing::Frame frame;
  tokenizing::Vocabulary added;                    // by position in `added_ids`
  std::vector<TokenId> added_ids;                  // ascending
  tokenizing::AddedTokenFinder raw_tokens;         // sought before normalization
  tokenizing::AddedTokenFinder normalized_tokens;  // sought after it
  std::vector<bool> special;
  std::vector<bool> is_normalized;
  tokenizing::DecodingTable decoding;

 private:
  void index_added_tokens(std::vector<tokenizing::AddedToken> tokens);
};

}  // namespace plimsoll
