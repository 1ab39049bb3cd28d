#include "image/excerpt.h"

#include <fmt/core.h>

namespace plimsoll::image {

std::string excerpt(std::string_view text) {
  constexpr size_t kMostLetters = 160;
  std::string shown;
  for (const char letter : text) {
    if (shown.size() >= kMostLetters) return shown + "...";
    const bool is_plain = letter >= ' ' && letter <= '~';
    shown += is_plain ? std::string(1, letter) : fmt::format("%{:02X}", letter & 0xff);
  }
  return shown;
}

}  // namespace plimsoll::image
