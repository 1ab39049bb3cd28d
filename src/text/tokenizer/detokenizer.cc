#include "text/tokenizer/detokenizer.h"

#include <utility>

#include "text/tokenizer/parts.h"
#include "text/tokenizer/utf8.h"

namespace plimsoll {

using tokenizing::kReplacementCharacter;
using tokenizing::scan_utf8;
using tokenizing::TokenKind;
using tokenizing::Utf8Prefix;

Detokenizer::Detokenizer(const Tokenizer& tokenizer, bool skip_special_tokens, bool continues_text)
    : parts_(tokenizer.parts_.get()),
      skip_special_tokens_(skip_special_tokens),
      at_first_token_(!continues_text),
      strips_left_(continues_text ? 0 : parts_->decoding.settings().strip_count) {}

void Detokenizer::push(TokenId token, std::string& text, bool is_kept) {
  const tokenizing::DecodingTable& table = parts_->decoding;
  const TokenKind kind = table.kind(token);
  if (kind == TokenKind::kAbsent) return;
  if (skip_special_tokens_ && !is_kept && parts_->special[token]) return;
  const bool is_first = std::exchange(at_first_token_, false);
  if (table.settings().byte_level) {
    push_bytes(table.bytes(token), text);
  } else if (kind == TokenKind::kFallbackByte) {
    push_fallback_byte(table.bytes(token).front(), text);
  } else if (is_first && table.settings().rewrite_first) {
    write(normalize(*table.settings().rewrite_first, *parts_->text_to_decode(token)), text);
  } else {
    end_fallback_run(text);
    write(table.bytes(token), text);
  }
}

void Detokenizer::finish(std::string& text) {
  if (!parts_->decoding.settings().byte_level) {
    end_fallback_run(text);
  } else if (!held_.empty()) {
    write(kReplacementCharacter, text);
    held_.clear();
  }
}

void Detokenizer::push_bytes(std::string_view bytes, std::string& text) {
  if (!held_.empty()) bytes = held_ += bytes;
  while (!bytes.empty()) {
    const Utf8Prefix prefix = scan_utf8(bytes);
    write(bytes.substr(0, prefix.valid_bytes), text);
    bytes.remove_prefix(prefix.valid_bytes);
    if (prefix.unfinished) break;
    if (prefix.broken_bytes > 0) write(kReplacementCharacter, text);
    bytes.remove_prefix(prefix.broken_bytes);
  }
  held_ = std::string(bytes);
}

// One bad byte turns every byte of its run into U+FFFD, so a sound run is held until it ends.
void Detokenizer::push_fallback_byte(char byte, std::string& text) {
  held_ += byte;
  if (!run_is_broken_) {
    const Utf8Prefix prefix = scan_utf8(std::string_view(held_).substr(held_valid_bytes_));
    held_valid_bytes_ += prefix.valid_bytes;
    if (prefix.broken_bytes == 0 || prefix.unfinished) return;
  }
  end_fallback_run(text);
  run_is_broken_ = true;
}

void Detokenizer::end_fallback_run(std::string& text) {
  if (held_valid_bytes_ == held_.size()) {
    write(held_, text);
  } else {
    for (size_t i = 0; i < held_.size(); ++i) write(kReplacementCharacter, text);
  }
  held_.clear();
  held_valid_bytes_ = 0;
  run_is_broken_ = false;
}

void Detokenizer::write(std::string_view characters, std::string& text) {
  const std::string& stripped = parts_->decoding.settings().strip_character;
  for (; strips_left_ > 0 && characters.starts_with(stripped); --strips_left_) {
    characters.remove_prefix(stripped.size());
  }
  if (!characters.empty()) strips_left_ = 0;
  text += characters;
}

}  // namespace plimsoll
