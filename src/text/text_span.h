#pragma once

#include <string>

namespace plimsoll {

// A run of a rendered chat. Only the template's own text may become special tokens.
struct TextSpan {
  std::string text;
  bool from_caller = false;

  bool operator==(const TextSpan&) const = default;
};

}  // namespace plimsoll
