#include "engine/text_only.h"

#include <algorithm>
#include <string>
#include <utility>

namespace plimsoll {

std::optional<std::string_view> reason_for_no_tower(const Config& config, bool is_on_gpu,
                                                    const ImageSettings& images) {
  if (!images.wants_tower()) {
    return "it was started with --language-model-only or with no images allowed";
  }
  // Qwen3.5 is often served for its text alone, which must not rest on untried kernels.
  if (is_on_gpu && !images.most_images &&
      config.get_or<std::string>("model_type", "") == "qwen3_5") {
    return "on a GPU its vision tower is loaded only with --limit-mm-per-prompt '{\"image\": N}'";
  }
  return std::nullopt;
}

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
