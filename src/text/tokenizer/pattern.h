#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct pcre2_real_code_8;
struct pcre2_real_match_data_8;

namespace plimsoll::tokenizing {

struct ByteRange {
  size_t begin;
  size_t end;

  std::string_view of(std::string_view text) const { return text.substr(begin, end - begin); }
};

// A string or a regular expression to search for in valid UTF-8.
class Pattern {
 public:
  static Pattern literal(std::string text);
  // Takes Oniguruma's syntax, as tokenizer.json does. Throws on what PCRE2 would read otherwise.
  static Pattern regex(std::string_view source);

  size_t heap_bytes() const;

 private:
  friend class Matches;

  std::string source_;
  std::shared_ptr<pcre2_real_code_8> code_;  // null for a literal
  bool has_machine_code_ = false;
};

// The matches of a pattern in a text, from left to right.
class Matches {
 public:
  Matches(const Pattern& pattern, std::string_view text);
  ~Matches();
  Matches(const Matches&) = delete;
  Matches& operator=(const Matches&) = delete;

  std::optional<ByteRange> next();

 private:
  std::optional<ByteRange> search();
  int search_with_more_room();

  const Pattern& pattern_;
  std::string_view text_;
  size_t offset_ = 0;
  size_t previous_end_ = std::string_view::npos;
  pcre2_real_match_data_8* match_data_ = nullptr;
};

}  // namespace plimsoll::tokenizing
