#pragma once

#include <span>
#include <vector>

#include "base/token.h"
#include "checkpoint/config.h"

namespace plimsoll {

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
