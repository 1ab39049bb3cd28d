#pragma once

#include <string>
#include <variant>
#include <vector>

#include "text/tokenizer/marked_text.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode_form.h"

namespace plimsoll::tokenizing {

struct Lowercase {};

struct StripWhiteSpace {
  bool left;
  bool right;
};

struct Prepend {
  std::string prefix;
};

struct Replace {
  Pattern pattern;
  std::string content;
};

using NormalizerStep = std::variant<UnicodeForm, Lowercase, StripWhiteSpace, Prepend, Replace>;
using Normalizer = std::vector<NormalizerStep>;

MarkedText normalize(const Normalizer& normalizer, MarkedView input, GrowthLimit limit);

// For text whose origin does not matter.
std::string normalize(const Normalizer& normalizer, std::string_view text);

}  // namespace plimsoll::tokenizing
