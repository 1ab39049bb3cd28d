#pragma once

#include <span>
#include <string>

#include "text/tokenizer/tokenizer.h"

namespace plimsoll {

// Turns tokens into text as they arrive. Every piece is valid UTF-8, and the pieces join to what
// Tokenizer::decode gives for all the tokens.
class Detokenizer {
 public:
  // `continues_text`: the tokens follow a prompt, so a leading space is kept.
  Detokenizer(const Tokenizer& tokenizer, bool skip_special_tokens, bool continues_text);

  // Appends to `text` what this token completes.
  void push(TokenId token, std::string& text);
  // Appends what was held back, with U+FFFD for an unfinished character.
  void finish(std::string& text);
};

}  // namespace plimsoll
