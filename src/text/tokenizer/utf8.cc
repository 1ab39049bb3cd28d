#include "text/tokenizer/utf8.h"

#include <utf8proc.h>

#include "base/error.h"

namespace plimsoll::tokenizing {

std::string to_utf8(char32_t code) {
  utf8proc_uint8_t bytes[4];
  const auto count = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes);
  return {reinterpret_cast<const char*>(bytes), static_cast<size_t>(count)};
}

Utf8Prefix scan_utf8(std::string_view bytes) {
  for (size_t offset = 0; offset < bytes.size();) {
    const auto lead = static_cast<unsigned char>(bytes[offset]);
    if (lead < 0x80) {
      ++offset;
      continue;
    }
    if (lead < 0xC2 || lead > 0xF4) return {offset, 1, false};
    const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    // The second byte's range rules out overlong forms, surrogates and codes above U+10FFFF.
    unsigned lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    unsigned highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    for (size_t i = 1; i < length; ++i) {
      if (offset + i == bytes.size()) return {offset, i, true};
      const auto byte = static_cast<unsigned char>(bytes[offset + i]);
      if (byte < lowest || byte > highest) return {offset, i, false};
      lowest = 0x80;
      highest = 0xBF;
    }
    offset += length;
  }
  return {bytes.size(), 0, false};
}

void require_utf8(std::string_view bytes, std::string_view what) {
  const Utf8Prefix prefix = scan_utf8(bytes);
  if (prefix.broken_bytes == 0) return;
  fail_input(
      "{} is not valid UTF-8: byte 0x{:02X} at offset {} starts no character; convert it "
      "to UTF-8",
      what, static_cast<unsigned char>(bytes[prefix.valid_bytes]), prefix.valid_bytes);
}

bool is_white_space(char32_t code) {
  if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return code == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool is_word_character(char32_t code) {
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  const bool is_joiner = code == 0x200C || code == 0x200D;
  const bool is_enclosed_letter =
      (code >= 0x24B6 && code <= 0x24E9) || (code >= 0x1F130 && code <= 0x1F149) ||
      (code >= 0x1F150 && code <= 0x1F169) || (code >= 0x1F170 && code <= 0x1F189);
  // From LU to NL lie the letters, the marks, the digits and the numerals made of letters.
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || is_joiner || is_enclosed_letter;
}

size_t skip_white_space(std::string_view text, size_t offset) {
  while (offset < text.size()) {
    const Character next = character_at(text, offset);
    if (!is_white_space(next.code)) break;
    offset += next.bytes;
  }
  return offset;
}

size_t skip_white_space_backwards(std::string_view text, size_t offset, size_t floor) {
  while (offset > floor) {
    const Character previous = character_before(text, offset);
    if (!is_white_space(previous.code)) break;
    offset -= previous.bytes;
  }
  return offset < floor ? floor : offset;
}

}  // namespace plimsoll::tokenizing
