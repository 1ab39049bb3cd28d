#include "text/tokenizer/stop_matcher.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "text/tokenizer/utf8.h"

namespace plimsoll {
namespace {

// The length of `text` without an unfinished character at its end.
size_t whole_character_bytes(std::string_view text) {
  for (size_t back = 1; back <= std::min<size_t>(3, text.size()); ++back) {
    const std::string_view tail = text.substr(text.size() - back);
    if (tokenizing::is_continuation(tail.front())) continue;
    return tokenizing::scan_utf8(tail).unfinished ? text.size() - back : text.size();
  }
  return text.size();
}

}  // namespace

// Knuth, Morris and Pratt's search. The table is filled only as far as the text has matched, so a
// long stop string costs nothing until it begins to appear.
void StopMatcher::Search::advance(char byte) {
  const auto step = [&](size_t length, char next) {
    while (length > 0 && stop[length] != next) length = borders[length - 1];
    return stop[length] == next ? length + 1 : 0;
  };
  matched_bytes = step(matched_bytes, byte);
  if (matched_bytes > borders.size()) {
    borders.push_back(borders.empty() ? 0 : step(borders.back(), byte));
  }
}

StopMatcher::StopMatcher(std::span<const std::string> stops, bool include_stop_in_output)
    : include_stop_in_output_(include_stop_in_output) {
  searches_.reserve(stops.size());
  for (const std::string& stop : stops) {
    if (stop.empty()) fail_input("a stop string is empty; remove it");
    tokenizing::require_utf8(stop, "a stop string");
    searches_.push_back({.stop = stop});
  }
}

std::optional<size_t> StopMatcher::push(std::string_view piece, std::string& text) {
  if (found_) return found_;
  for (const char byte : piece) {
    held_ += byte;
    for (size_t i = 0; i < searches_.size(); ++i) {
      Search& search = searches_[i];
      search.advance(byte);
      if (search.matched_bytes < search.stop.size()) continue;
      if (!found_ || search.stop.size() > searches_[*found_].stop.size()) found_ = i;
    }
    if (found_) {
      if (!include_stop_in_output_) held_.resize(held_.size() - searches_[*found_].stop.size());
      finish(text);
      return found_;
    }
  }
  size_t safe_end = whole_character_bytes(held_);
  // A stop string that will be shown anyway need not be waited for.
  if (!include_stop_in_output_) {
    for (const Search& search : searches_) {
      safe_end = std::min(safe_end, held_.size() - search.matched_bytes);
    }
  }
  show_up_to(safe_end, text);
  return std::nullopt;
}

void StopMatcher::finish(std::string& text) {
  show_up_to(held_.size(), text);
  for (Search& search : searches_) search.matched_bytes = 0;
}

void StopMatcher::show_up_to(size_t end, std::string& text) {
  if (end > shown_bytes_) {
    text.append(held_, shown_bytes_, end - shown_bytes_);
    shown_bytes_ = end;
  }
  // Erasing only when half is dead keeps the copying linear.
  if (2 * shown_bytes_ >= held_.size()) held_.erase(0, std::exchange(shown_bytes_, 0));
}

}  // namespace plimsoll
