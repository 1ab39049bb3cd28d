#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/text_span.h"

namespace plimsoll {

// A BPE tokenizer read from tokenizer.json. Immutable, so any thread may use it.
class Tokenizer {
 public:
  // Throws an Error that names the file and the part that is broken or unsupported.
  static Tokenizer load(const std::filesystem::path& tokenizer_json);

  // Upper bounds on heap memory, for planning and charging before the work is done.
  // `vocabulary_size` is size() or more. The loading bound includes the resident one.
  static int64_t resident_bytes_bound(int64_t vocabulary_size);
  static int64_t loading_bytes_bound(int64_t vocabulary_size);
  static int64_t encoding_bytes_bound(int64_t text_bytes);

  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;
  ~Tokenizer();

  // Special tokens in `text` are recognised. `add_special_tokens` applies the post-processor.
  // Throws an Error if `text` is not UTF-8. `dropped_characters` is set to how many were left out
  // because the model has no token for them, no byte fallback and no unknown token.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens,
                              int64_t* dropped_characters = nullptr) const;
  // Encodes the joined spans, but a special token that touches the caller's text stays text.
  std::vector<TokenId> encode(std::span<const TextSpan> spans, bool add_special_tokens,
                              int64_t* dropped_characters = nullptr) const;

  std::string decode(std::span<const TokenId> tokens, bool skip_special_tokens) const;

  // The bytes that a token adds in the middle of a text; they need not be whole UTF-8. Empty for
  // an id without a token: checkpoints have more embedding rows than tokens.
  std::string_view token_bytes(TokenId token) const;
  // The token as tokenizer.json spells it, such as "Ġthe".
  std::string token_spelling(TokenId token) const;
  std::optional<TokenId> find_token(std::string_view spelling) const;
  bool is_special(TokenId token) const;

  // One more than the highest id.
  int size() const;
  int longest_token_bytes() const;

 private:
  friend class Detokenizer;
  struct Parts;
  explicit Tokenizer(std::unique_ptr<const Parts> parts);

  std::vector<TokenId> encode_marked(std::string_view text, std::string marks,
                                     bool add_special_tokens, int64_t* dropped_characters) const;

  std::unique_ptr<const Parts> parts_;
};

}  // namespace plimsoll
