#pragma once

#include <span>
#include <string>
#include <string_view>

#include "text/tokenizer/tokenizer.h"

namespace plimsoll {

// Turns tokens into text as they arrive. Every piece is valid UTF-8, and the pieces join to what
// Tokenizer::decode gives for all the tokens.
class Detokenizer {
 public:
  // `continues_text`: the tokens follow a prompt, so a leading space is kept.
  Detokenizer(const Tokenizer& tokenizer, bool skip_special_tokens, bool continues_text);

  // Appends to `text` what this token completes.
  // `is_kept`: it is written even if special tokens are skipped.
  void push(TokenId token, std::string& text, bool is_kept = false);
  // Appends what was held back, with U+FFFD for an unfinished character.
  void finish(std::string& text);

 private:
  void push_bytes(std::string_view bytes, std::string& text);
  void push_fallback_byte(char byte, std::string& text);
  void end_fallback_run(std::string& text);
  void write(std::string_view characters, std::string& text);

  const Tokenizer::Parts* parts_;
  bool skip_special_tokens_;
  bool at_first_token_;
  int strips_left_;
  // An unfinished character, or with byte fallback the current run of byte tokens.
  std::string held_;
  size_t held_valid_bytes_ = 0;
  bool run_is_broken_ = false;
};

}  // namespace plimsoll
