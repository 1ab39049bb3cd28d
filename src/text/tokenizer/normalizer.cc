#include "text/tokenizer/normalizer.h"

#include <utf8proc.h>

#include "text/tokenizer/utf8.h"

namespace plimsoll::tokenizing {
namespace {

void run_step(UnicodeForm form, MarkedView input, MarkedText& output) {
  append_in_form(form, input, output);
}

void run_step(Lowercase, MarkedView input, MarkedText& output) {
  constexpr char32_t kDottedCapitalI = 0x130;  // the one letter that lowers to two characters
  for (size_t offset = 0; offset < input.text.size();) {
    const auto [code, bytes] = character_at(input.text, offset);
    output.append(code == kDottedCapitalI
                      ? "i\u0307"
                      : to_utf8(utf8proc_tolower(static_cast<utf8proc_int32_t>(code))),
                  input.slice({offset, offset + bytes}).all_marks());
    offset += bytes;
  }
}

void run_step(StripWhiteSpace strip, MarkedView input, MarkedText& output) {
  ByteRange kept{0, input.text.size()};
  if (strip.left) kept.begin = skip_white_space(input.text, 0);
  if (strip.right) kept.end = skip_white_space_backwards(input.text, kept.end, kept.begin);
  output.append(input.slice(kept));
}

void run_step(const Prepend& prepend, MarkedView input, MarkedText& output) {
  output.append(prepend.prefix, static_cast<Marks>(input.marks.front()));
  output.append(input);
}

void run_step(const Replace& replace, MarkedView input, MarkedText& output) {
  size_t done = 0;
  Matches matches(replace.pattern, input.text);
  while (const std::optional<ByteRange> match = matches.next()) {
    output.append(input.slice({done, match->begin}));
    // The new text is the caller's if any of the old was, and stands where the old text ended.
    const Marks last = static_cast<Marks>(input.marks[match->end == 0 ? 0 : match->end - 1]);
    output.append(replace.content, last | (input.slice(*match).all_marks() & kFromCaller));
    done = match->end;
  }
  output.append(input.slice({done, input.text.size()}));
}

}  // namespace

MarkedText normalize(const Normalizer& normalizer, MarkedView input, GrowthLimit limit) {
  MarkedText result(limit);
  if (normalizer.empty()) result.append(input);
  for (const NormalizerStep& step : normalizer) {
    if (input.text.empty()) break;
    MarkedText output(limit);
    output.reserve(input.text.size());
    std::visit([&](const auto& settings) { run_step(settings, input, output); }, step);
    std::swap(result, output);
    result.shrink_to_fit();
    input = result.view();
  }
  return result;
}

std::string normalize(const Normalizer& normalizer, std::string_view text) {
  const std::string marks(text.size(), 0);
  return std::string(normalize(normalizer, {text, marks}, GrowthLimit(text.size())).view().text);
}

}  // namespace plimsoll::tokenizing
