#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"
#include "text/tokenizer/pattern.h"

namespace plimsoll::tokenizing {

// Where a byte came from. Marks follow the text through normalization.
using Marks = uint8_t;
inline constexpr Marks kFromCaller = 1;
inline constexpr Marks kFromFirstCharacter = 2;

// Valid UTF-8 with the marks of each byte.
struct MarkedView {
  std::string_view text;
  std::string_view marks;

  MarkedView slice(ByteRange range) const { return {range.of(text), range.of(marks)}; }

  Marks all_marks() const {
    Marks all = 0;
    for (const char mark : marks) all |= static_cast<Marks>(mark);
    return all;
  }
};

// How far a text may grow on its way to tokens, in bytes and in tokens alike. NFC and the "▁" that
// stands for a space both triple it at worst. The bound on encoding memory rests on this.
class GrowthLimit {
 public:
  explicit GrowthLimit(size_t text_bytes) : text_bytes_(text_bytes) {}

  size_t most() const { return 3 * text_bytes_ + 4096; }

  void check(size_t size) const {
    if (size <= most()) return;
    fail_input(
        "this tokenizer expands the text of {} bytes beyond the limit of {}; send it in "
        "parts, or normalize it first",
        text_bytes_, most());
  }

 private:
  size_t text_bytes_;
};

class MarkedText {
 public:
  explicit MarkedText(GrowthLimit limit) : limit_(limit) {}

  void reserve(size_t bytes) {
    text_.reserve(bytes);
    marks_.reserve(bytes);
  }

  void shrink_to_fit() {
    text_.shrink_to_fit();
    marks_.shrink_to_fit();
  }

  void append(MarkedView more) {
    limit_.check(text_.size() + more.text.size());
    text_ += more.text;
    marks_ += more.marks;
  }

  void append(std::string_view more, Marks marks) {
    limit_.check(text_.size() + more.size());
    text_ += more;
    marks_.append(more.size(), static_cast<char>(marks));
  }

  MarkedView view() const { return {text_, marks_}; }
  GrowthLimit limit() const { return limit_; }

 private:
  GrowthLimit limit_;
  std::string text_;
  std::string marks_;
};

}  // namespace plimsoll::tokenizing
