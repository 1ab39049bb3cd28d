#include "text/tokenizer/bpe_model.h"

#include <utility>

#include "base/error.h"
#include "text/tokenizer/utf8.h"

namespace plimsoll::tokenizing {
namespace {

bool is_allowed(std::optional<TokenId> id, BarredTokens barred) {
  return id && (barred == nullptr || !(*barred)[*id]);
}

}  // namespace

BpeModel::BpeModel(Vocabulary vocabulary, MergeTable merges, BpeOptions options)
    : vocabulary_(std::move(vocabulary)), merges_(std::move(merges)), options_(std::move(options)) {
  if (options_.unknown_token) unknown_ = vocabulary_.find(*options_.unknown_token);
  for (char32_t code = 0; code < kByteAlphabetEnd; ++code) {
    low_characters_[code] = vocabulary_.find(to_utf8(code));
  }
  for (size_t byte = 0; options_.byte_fallback && byte < byte_tokens_.size(); ++byte) {
    byte_tokens_[byte] = vocabulary_.find(fmt::format("<0x{:02X}>", byte));
  }
}

void BpeModel::encode_word(std::string_view word, BarredTokens barred, TokenList& tokens) const {
  if (options_.ignore_merges) {
    if (const std::optional<TokenId> whole = vocabulary_.find(word); is_allowed(whole, barred)) {
      tokens.push(*whole);
      return;
    }
  }
  const size_t first = tokens.ids.size();
  push_characters(word, barred, tokens);
  tokens.ids.resize(first + merges_.apply(std::span(tokens.ids).subspan(first), barred));
}

void BpeModel::push_characters(std::string_view word, BarredTokens barred,
                               TokenList& tokens) const {
  // As in `tokenizers`, an unknown token waits for the next known character, so byte tokens may
  // overtake it.
  bool unknown_waits = false;
  for (size_t offset = 0; offset < word.size();) {
    const auto [code, bytes] = character_at(word, offset);
    const std::string_view character = word.substr(offset, bytes);
    offset += bytes;
    const std::optional<TokenId> id =
        code < kByteAlphabetEnd ? low_characters_[code] : vocabulary_.find(character);
    if (is_allowed(id, barred)) {
      if (std::exchange(unknown_waits, false)) tokens.push(*unknown_);
      tokens.push(*id);
    } else if (push_byte_tokens(character, tokens)) {
      continue;
    } else if (unknown_) {
      if (std::exchange(unknown_waits, true) && !options_.fuse_unknown) tokens.push(*unknown_);
    } else if (id) {
      fail_input("this tokenizer can write '{}' only as a special token; take it out of the text",
                 character);
    } else if (options_.unknown_token) {
      fail_input("the tokenizer has no token for '{}', and its unk_token '{}' is not in its vocab",
                 character, *options_.unknown_token);
    } else {
      ++tokens.dropped_characters;
    }
  }
  if (unknown_waits) tokens.push(*unknown_);
}

bool BpeModel::push_byte_tokens(std::string_view character, TokenList& tokens) const {
  for (const unsigned char byte : character) {
    if (!byte_tokens_[byte]) return false;
  }
  for (const unsigned char byte : character) tokens.push(*byte_tokens_[byte]);
  return true;
}

}  // namespace plimsoll::tokenizing
