#include "text/tokenizer/byte_alphabet.h"

#include <array>
#include <cstdint>

#include "text/tokenizer/utf8.h"

namespace plimsoll::tokenizing {
namespace {

struct Alphabet {
  std::array<uint16_t, 256> code_of_byte{};
  std::array<int16_t, kByteAlphabetEnd> byte_of_code{};
};

// Printable Latin-1 stands for itself, and the other bytes take the codes from U+0100 in order.
constexpr Alphabet kAlphabet = [] {
  Alphabet alphabet;
  alphabet.byte_of_code.fill(-1);
  int spare_code = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const int code = printable ? byte : spare_code++;
    alphabet.code_of_byte[byte] = static_cast<uint16_t>(code);
    alphabet.byte_of_code[code] = static_cast<int16_t>(byte);
  }
  return alphabet;
}();

}  // namespace

std::string spell_bytes(std::string_view bytes) {
  size_t length = 0;
  for (const unsigned char byte : bytes) length += kAlphabet.code_of_byte[byte] < 0x80 ? 1 : 2;
  std::string spelling(length, '\0');
  char* next = spelling.data();
  for (const unsigned char byte : bytes) {
    const unsigned code = kAlphabet.code_of_byte[byte];
    if (code < 0x80) {
      *next++ = static_cast<char>(code);
    } else {
      *next++ = static_cast<char>(0xC0U | (code >> 6));
      *next++ = static_cast<char>(0x80U | (code & 0x3FU));
    }
  }
  return spelling;
}

std::optional<std::string> unspell_bytes(std::string_view spelling) {
  std::string bytes;
  for (size_t offset = 0; offset < spelling.size();) {
    const auto [code, length] = character_at(spelling, offset);
    if (code >= kByteAlphabetEnd || kAlphabet.byte_of_code[code] < 0) return std::nullopt;
    bytes.push_back(static_cast<char>(kAlphabet.byte_of_code[code]));
    offset += length;
  }
  return bytes;
}

}  // namespace plimsoll::tokenizing
