#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/tokenizer/marked_text.h"
#include "text/tokenizer/pattern.h"

namespace plimsoll::tokenizing {

// What becomes of the text that a Split's pattern matches.
enum class SplitBehavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

struct Split {
  Pattern pattern;
  SplitBehavior behavior;
  bool invert = false;
};

enum class PrependScheme { kNever, kFirst, kAlways };

// Writes `marker` for each space, and puts one in front if there is none.
struct MarkSpaces {
  std::string marker;
  PrependScheme scheme;
};

// Rewrites the text in the byte alphabet.
struct SpellBytes {};

// Every pre-tokenizer of tokenizer.json is a short sequence of these.
using PreTokenizerStep = std::variant<Split, MarkSpaces, SpellBytes>;
using PreTokenizer = std::vector<PreTokenizerStep>;

// Hands `take_word` each run of `text` that merges stay within. No list of them is built.
// `starts_input`: nothing comes before `text`.
void for_each_word(const PreTokenizer& steps, std::string_view text, bool starts_input,
                   GrowthLimit limit, const std::function<void(std::string_view)>& take_word);

}  // namespace plimsoll::tokenizing
