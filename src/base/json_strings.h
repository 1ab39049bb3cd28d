#pragma once

// Long strings without escapes, such as a file in base64. The parser is slow on them and keeps
// several copies, so it is led past them.

#include <cstddef>
#include <iterator>
#include <span>
#include <string_view>
#include <vector>

namespace plimsoll {

// Of the string whose contents `rest` begins with, if it is long, closed and all printable ASCII
// with no escape. Otherwise 0.
size_t plain_string_bytes(std::string_view rest);

struct PlainString {
  size_t ordinal = 0;  // among all of the text's strings, keys included
  std::string_view contents;
};

// These are right as far as the text is valid JSON.
std::vector<PlainString> find_plain_strings(std::string_view text);

// Walks through a text as if those strings were empty.
class SkippingIterator {
 public:
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  SkippingIterator(const char* at, std::span<const PlainString> skipped)
      : at_(at), skipped_(skipped) {}

  reference operator*() const { return *at_; }
  bool operator==(const SkippingIterator& other) const { return at_ == other.at_; }

  SkippingIterator& operator++() {
    ++at_;
    if (!skipped_.empty() && at_ == skipped_.front().contents.data()) {
      at_ += skipped_.front().contents.size();
      skipped_ = skipped_.subspan(1);
    }
    return *this;
  }

 private:
  const char* at_;
  std::span<const PlainString> skipped_;
};

}  // namespace plimsoll
