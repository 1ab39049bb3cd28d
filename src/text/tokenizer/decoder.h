#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/tokenizer/normalizer.h"

namespace plimsoll::tokenizing {

// A chain of decoders from tokenizer.json, in the order in which its parts apply.
struct DecoderSettings {
  // Rewrites each token's spelling.
  Normalizer rewrite;
  // If set, rewrites the first token of a text instead.
  std::optional<Normalizer> rewrite_first;
  bool byte_level = false;
  bool byte_fallback = false;
  // Up to `strip_count` copies of this character go from the start of the text.
  std::string strip_character;
  int strip_count = 0;
};

enum class TokenKind : uint8_t {
  kAbsent,
  kText,
  kFallbackByte,  // "<0x0A>" and its like
};

// What each token decodes to, worked out once.
class DecodingTable {
 public:
  DecodingTable() = default;
  DecodingTable(DecoderSettings settings, int token_count);

  // Tokens are added in order of their ids.
  void add(std::optional<std::string_view> spelling);
  void shrink_to_fit() { bytes_.shrink_to_fit(); }

  TokenKind kind(TokenId id) const {
    return static_cast<size_t>(id) < kinds_.size() ? kinds_[id] : TokenKind::kAbsent;
  }

  std::string_view bytes(TokenId id) const {
    if (kind(id) == TokenKind::kAbsent) return {};
    return std::string_view(bytes_).substr(offsets_[id], offsets_[id + 1] - offsets_[id]);
  }

  const DecoderSettings& settings() const { return settings_; }
  int longest_token_bytes() const { return longest_token_bytes_; }
  size_t heap_bytes() const;

 private:
  DecoderSettings settings_;
  std::string bytes_;
  std::vector<uint32_t> offsets_{0};
  std::vector<TokenKind> kinds_;
  int longest_token_bytes_ = 0;
};

}  // namespace plimsoll::tokenizing
