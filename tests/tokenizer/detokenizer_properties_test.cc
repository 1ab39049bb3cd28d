#include <gtest/gtest.h>

#include <random>

#include "text/tokenizer/detokenizer.h"
#include "tokenizer/byte_tokenizers.h"

namespace plimsoll {
namespace {

using tokenizing::kReplacementCharacter;
using tokenizing::scan_utf8;

constexpr unsigned kSeedCount = 1000;

std::string random_text(std::mt19937& random) {
  constexpr std::string_view kParts[] = {"a", "b", " ", " ab", "\n", "é", "語", "😀", "<s>", "<b>"};
  std::string text;
  for (auto count = random() % 24; count > 0; --count) text += kParts[random() % std::size(kParts)];
  return text;
}

// Checks that each piece is whole characters, and shows `after_token` the text so far.
std::string stream(const Tokenizer& tokenizer, const std::vector<TokenId>& tokens,
                   const auto& after_token) {
  Detokenizer detokenizer(tokenizer, /*skip_special_tokens=*/false, /*continues_text=*/false);
  std::string text;
  for (size_t at = 0; at <= tokens.size(); ++at) {
    std::string piece;
    at < tokens.size() ? detokenizer.push(tokens[at], piece) : detokenizer.finish(piece);
    EXPECT_EQ(scan_utf8(piece).valid_bytes, piece.size());
    text += piece;
    if (at < tokens.size()) after_token(tokens[at], text);
  }
  return text;
}

TEST(DetokenizerProperties, AStreamGivesBackTheTextThatWasEncoded) {
  for (const Tokenizer& tokenizer : {byte_level_tokenizer(), byte_fallback_tokenizer()}) {
    for (unsigned seed = 0; seed < kSeedCount && !HasFailure(); ++seed) {
      SCOPED_TRACE(testing::Message() << "seed " << seed);
      std::mt19937 random(seed);
      const std::string text = random_text(random);
      EXPECT_EQ(stream(tokenizer, tokenizer.encode(text, false), [](auto, auto&) {}), text);
    }
  }
}

// `is_finished`: an unfinished character at the end is replaced too, instead of being left out.
std::string with_replacements(std::string_view bytes, bool is_finished) {
  std::string text;
  while (!bytes.empty()) {
    const tokenizing::Utf8Prefix prefix = scan_utf8(bytes);
    text += bytes.substr(0, prefix.valid_bytes);
    if (prefix.broken_bytes > 0 && (is_finished || !prefix.unfinished)) {
      text += kReplacementCharacter;
    }
    bytes.remove_prefix(prefix.valid_bytes + prefix.broken_bytes);
  }
  return text;
}

TEST(DetokenizerProperties, DamagedTokensHoldBackOnlyAnUnfinishedCharacter) {
  const Tokenizer tokenizer = byte_level_tokenizer();
  int damaged_count = 0;
  for (unsigned seed = 0; seed < kSeedCount && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    std::mt19937 random(seed);
    std::vector<TokenId> tokens = tokenizer.encode(random_text(random), false);
    for (TokenId& token : tokens) {
      if (random() % 8 == 0) token = static_cast<TokenId>(random() % (tokenizer.size() + 20));
    }
    std::string bytes;
    const std::string text = stream(tokenizer, tokens, [&](TokenId token, std::string_view so_far) {
      bytes += tokenizer.token_bytes(token);
      EXPECT_EQ(so_far, with_replacements(bytes, false));
    });
    EXPECT_EQ(text, with_replacements(bytes, true));
    damaged_count += text != bytes ? 1 : 0;
  }
  EXPECT_GT(damaged_count, kSeedCount / 2);
}

}  // namespace
}  // namespace plimsoll
