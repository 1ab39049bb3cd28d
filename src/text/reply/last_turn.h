#pragma once

#include <string_view>

namespace plimsoll {

// The text after the last token like <|im_start|>, or nothing if there is none.
inline std::string_view last_turn(std::string_view prompt) {
  std::string_view turn;
  for (const std::string_view token_end : {"|>", "｜>"}) {
    const size_t at = prompt.rfind(token_end);
    if (at != std::string_view::npos) turn = prompt = prompt.substr(at);
  }
  return turn;
}

}  // namespace plimsoll
