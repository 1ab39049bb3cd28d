#pragma once

#include <algorithm>
#include <vector>

#include "base/token.h"
#include "text/tokenizer/marked_text.h"

namespace plimsoll::tokenizing {

// The tokens of one text, whose storage never grows past the text's limit.
struct TokenList {
  GrowthLimit limit;
  std::vector<TokenId> ids;
  int64_t dropped_characters = 0;

  void push(TokenId id) {
    if (ids.size() == ids.capacity()) {
      limit.check(ids.size() + 1);
      ids.reserve(std::min(2 * ids.size() + 64, limit.most()));
    }
    ids.push_back(id);
  }
};

}  // namespace plimsoll::tokenizing
