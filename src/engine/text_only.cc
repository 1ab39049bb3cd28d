#include "engine/text_only.h"

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>

namespace plimsoll {

PlaceholderFinder::PlaceholderFinder(const Config& config) {
  const std::optional<int64_t> opening = config.find<int64_t>("vision_start_token_id");
  for (const std::string_view key : {"image_token_id", "video_token_id"}) {
    const std::optional<int64_t> placeholder = config.find<int64_t>(key);
    if (!placeholder) continue;
    std::vector<TokenId> spelling;
    if (opening) spelling.push_back(static_cast<TokenId>(*opening));
    spelling.push_back(static_cast<TokenId>(*placeholder));
    spellings_.push_back(std::move(spelling));
  }
}

bool PlaceholderFinder::is_in(std::span<const TokenId> prompt) const {
  return std::ranges::any_of(spellings_, [&](const std::vector<TokenId>& spelling) {
    return !std::ranges::search(prompt, spelling).empty();
  });
}

}  // namespace plimsoll
