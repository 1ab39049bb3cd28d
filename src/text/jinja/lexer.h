#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace plimsoll::jinja {

enum class TokenKind {
  kText,
  kPrintBegin,
  kPrintEnd,
  kTagBegin,
  kTagEnd,
  kName,
  kString,
  kInt,
  kFloat,
  kSymbol,
  kEnd,
};

struct Token {
  TokenKind kind;
  std::string text;  // a string's escapes are resolved
  int line;
};

// Applies trim_blocks and lstrip_blocks. The last token is kEnd.
std::vector<Token> tokenize(std::string_view source);

[[noreturn]] void fail_syntax(int line, std::string_view problem);

}  // namespace plimsoll::jinja
