#pragma once

#include <string>
#include <string_view>

namespace plimsoll {

// Appends a byte of a JSON string's contents.
inline void append_json_escaped(char byte, std::string& out) {
  if (byte == '"' || byte == '\\') {
    out += {'\\', byte};
  } else if (static_cast<unsigned char>(byte) >= ' ') {
    out += byte;
  } else if (const size_t at = std::string_view("\n\r\t").find(byte); at != std::string::npos) {
    out += {'\\', "nrt"[at]};
  } else {
    out += {'\\', 'u', '0', '0', "01"[byte >> 4], "0123456789abcdef"[byte & 15]};
  }
}

}  // namespace plimsoll
