#include <array>
#include <vector>

#include "fuzz/targets/targets.h"
#include "support/temp_folder.h"
#include "text/tokenizer/detokenizer.h"
#include "text/tokenizer/tokenizer.h"
#include "tokenizer/byte_tokenizers.h"

namespace plimsoll::fuzz {
namespace {

void check_stream(const Tokenizer& tokenizer, const std::vector<TokenId>& tokens,
                  bool skips_special) {
  Detokenizer detokenizer(tokenizer, skips_special, /*continues_text=*/false);
  std::string joined;
  for (size_t at = 0; at <= tokens.size(); ++at) {
    std::string piece;
    at < tokens.size() ? detokenizer.push(tokens[at], piece) : detokenizer.finish(piece);
    PLIMSOLL_CHECK(is_utf8(piece));
    joined += piece;
  }
  PLIMSOLL_CHECK(joined == tokenizer.decode(tokens, skips_special));
}

}  // namespace

void exercise(const Tokenizer& tokenizer, std::string_view text) {
  std::vector<TokenId> tokens;
  // From one below the first id to one above the last.
  for (std::string_view rest = text; !rest.empty();) {
    const TokenId token = static_cast<int>(take_byte(rest)) % (tokenizer.size() + 2) - 1;
    PLIMSOLL_CHECK(std::ssize(tokenizer.token_bytes(token)) <= tokenizer.longest_token_bytes());
    tokens.push_back(token);
  }
  check_stream(tokenizer, tokens, text.size() % 2 == 0);

  tokens = tokenizer.encode(text, /*add_special_tokens=*/true);
  for (const TokenId token : tokens) PLIMSOLL_CHECK(token >= 0 && token < tokenizer.size());
  check_stream(tokenizer, tokens, text.size() % 2 != 0);

  const std::array spans = {TextSpan{std::string(text), /*from_caller=*/true}};
  tokenizer.encode(spans, /*add_special_tokens=*/false);
}

void tokenizer_file(std::string_view input) {
  static const TempFolder folder;
  const auto [json, text] = split_at_zero(input);
  exercise(Tokenizer::load(folder.write("tokenizer.json", json)), text);
}

void tokenizer_text(std::string_view input) {
  static const std::array tokenizers = {
      byte_level_tokenizer(), byte_fallback_tokenizer(), byte_level_tokenizer(R"({"type": "NFC"})"),
      byte_fallback_tokenizer(R"({"type": "Sequence", "normalizers": [{"type": "NFKD"},
          {"type": "Lowercase"}, {"type": "Strip", "strip_left": true, "strip_right": true}]})")};
  const size_t choice = take_byte(input) % tokenizers.size();
  const Tokenizer& tokenizer = tokenizers[choice];
  exercise(tokenizer, input);

  const std::array spans = {TextSpan{std::string(input), /*from_caller=*/true}};
  const std::vector<TokenId> tokens = tokenizer.encode(spans, /*add_special_tokens=*/false);
  for (const TokenId token : tokens) PLIMSOLL_CHECK(!tokenizer.is_special(token));
  if (choice == 0) PLIMSOLL_CHECK(tokenizer.decode(tokens, /*skip_special_tokens=*/true) == input);
}

}  // namespace plimsoll::fuzz
