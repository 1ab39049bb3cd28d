#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "checkpoint/config.h"
#include "engine/engine_options.h"

namespace plimsoll {

// Why a model's vision tower is left out, if it is.
std::optional<std::string_view> reason_for_no_tower(const Config& config, bool is_on_gpu,
                                                    const ImageSettings& images);

// Notices where a prompt expects an image of a vision model that has no tower.
class PlaceholderFinder {
 public:
  PlaceholderFinder() = default;
  explicit PlaceholderFinder(const Config& config);

  bool is_in(std::span<const TokenId> prompt) const;

 private:
  // With the opening mark, if the model has one: load generators draw single tokens at random.
  std::vector<std::vector<TokenId>> spellings_;
};

}  // namespace plimsoll
