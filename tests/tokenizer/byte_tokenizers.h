#pragma once

// Two small tokenizers that can spell any text. In both, the ids below 256 are the bytes.

#include <string>
#include <string_view>

#include "support/temp_folder.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/utf8.h"

namespace plimsoll {

inline Tokenizer load_with_bytes(std::string_view normalizer, std::string_view sections,
                                 std::string_view bytes, std::string_view space) {
  const TempFolder folder;
  return Tokenizer::load(
      folder.write("tokenizer.json", fmt::format(R"({{"normalizer": {0}, {1},
        "added_tokens": [{{"id": 259, "content": "<s>", "special": true}},
                         {{"id": 260, "content": "<b>", "special": false}}],
        "model": {{"byte_fallback": true, "vocab": {{{2} "ab": 256, "{3}a": 257, "{3}ab": 258}},
                   "merges": ["a b", "{3} a", "{3} ab"]}}}})",
                                                 normalizer, sections, bytes, space)));
}

inline Tokenizer byte_level_tokenizer(std::string_view normalizer = "null") {
  std::string bytes;
  for (int byte = 0, stand_in = 256; byte < 256; ++byte) {
    const bool is_visible = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    bytes += fmt::format(R"("\u{:04x}": {},)", is_visible ? byte : stand_in++, byte);
  }
  return load_with_bytes(normalizer, R"("decoder": {"type": "ByteLevel"},
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "use_regex": true})",
                         bytes, "Ġ");
}

inline Tokenizer byte_fallback_tokenizer(std::string_view normalizer = "null") {
  std::string bytes;
  for (int byte = 0; byte < 256; ++byte) {
    const std::string spelling = byte == ' '                  ? "▁"
                                 : byte == 'a' || byte == 'b' ? tokenizing::to_utf8(byte)
                                                              : fmt::format("<0x{:02X}>", byte);
    bytes += fmt::format(R"("{}": {},)", spelling, byte);
  }
  return load_with_bytes(normalizer, R"("decoder": {"type": "Sequence", "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}]},
      "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never"})",
                         bytes, "▁");
}

}  // namespace plimsoll
