#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace plimsoll {

// A run of a rendered chat. Only the template's own text may become special tokens.
struct TextSpan {
  std::string text;
  bool from_caller = false;

  bool operator==(const TextSpan&) const = default;
};

inline int64_t text_bytes(std::span<const TextSpan> spans) {
  int64_t bytes = 0;
  for (const TextSpan& span : spans) bytes += std::ssize(span.text);
  return bytes;
}

}  // namespace plimsoll
