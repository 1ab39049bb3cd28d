#include "text/tokenizer/pre_tokenizer.h"

#include <algorithm>

#include "text/tokenizer/byte_alphabet.h"

namespace plimsoll::tokenizing {
namespace {

bool joins_previous(SplitBehavior behavior, bool previous_is_match, bool is_match) {
  switch (behavior) {
    case SplitBehavior::kMergedWithPrevious:
      return is_match && !previous_is_match;
    case SplitBehavior::kMergedWithNext:
      return previous_is_match && !is_match;
    case SplitBehavior::kContiguous:
      return previous_is_match == is_match;
    default:
      return false;
  }
}

struct Piece {
  std::string_view text;
  bool starts_input;
};

// Each step passes its pieces straight on to the next.
struct Walk {
  const PreTokenizer& steps;
  GrowthLimit limit;
  const std::function<void(std::string_view)>& take_word;

  void run(size_t index, Piece piece) const {
    if (piece.text.empty()) return;
    if (index == steps.size()) {
      take_word(piece.text);
      return;
    }
    std::visit([&](const auto& step) { run_step(step, index + 1, piece); }, steps[index]);
  }

  void run_step(const Split& split, size_t next, Piece piece) const {
    ByteRange pending{0, 0};
    bool previous_is_match = false;
    const auto pass_on = [&] {
      if (split.behavior == SplitBehavior::kRemoved && previous_is_match) return;
      run(next, {pending.of(piece.text), piece.starts_input && pending.begin == 0});
    };
    const auto extend_to = [&](size_t end, bool is_match) {
      if (!joins_previous(split.behavior, previous_is_match, is_match)) {
        pass_on();
        pending.begin = pending.end;
      }
      pending.end = end;
      previous_is_match = is_match;
    };
    Matches matches(split.pattern, piece.text);
    while (const std::optional<ByteRange> match = matches.next()) {
      if (match->begin > pending.end) extend_to(match->begin, split.invert);
      extend_to(match->end, !split.invert);
    }
    if (pending.end < piece.text.size()) extend_to(piece.text.size(), split.invert);
    pass_on();
  }

  void run_step(const MarkSpaces& step, size_t next, Piece piece) const {
    const bool wants_prefix = step.scheme == PrependScheme::kAlways ||
                              (step.scheme == PrependScheme::kFirst && piece.starts_input);
    const bool adds_prefix =
        wants_prefix && !piece.text.starts_with(' ') && !piece.text.starts_with(step.marker);
    const size_t spaces = std::count(piece.text.begin(), piece.text.end(), ' ');
    const size_t bytes = piece.text.size() - spaces + (spaces + adds_prefix) * step.marker.size();
    limit.check(bytes);
    std::string marked;
    marked.reserve(bytes);
    if (adds_prefix) marked += step.marker;
    for (const char byte : piece.text) {
      if (byte == ' ') {
        marked += step.marker;
      } else {
        marked += byte;
      }
    }
    run(next, {marked, piece.starts_input});
  }

  void run_step(SpellBytes, size_t next, Piece piece) const {
    run(next, {spell_bytes(piece.text), piece.starts_input});
  }
};

}  // namespace

void for_each_word(const PreTokenizer& steps, std::string_view text, bool starts_input,
                   GrowthLimit limit, const std::function<void(std::string_view)>& take_word) {
  Walk{steps, limit, take_word}.run(0, {text, starts_input});
}

}  // namespace plimsoll::tokenizing
