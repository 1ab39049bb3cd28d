#include "text/jinja/strings.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "text/jinja/printing.h"
#include "text/jinja/unicode.h"

namespace plimsoll::jinja {
namespace {

List split_at_space(Budget& budget, const Value& string, int64_t limit, Side from) {
  const std::string_view bytes = string.view();
  budget.step(bytes.size() / 4);
  Vector<std::pair<size_t, size_t>> words(budget);
  for (size_t at = skip_space(bytes, 0); at < bytes.size(); at = skip_space(bytes, at)) {
    const size_t begin = at;
    while (at < bytes.size() && !is_space(code_point_at(bytes, at))) at = next_boundary(bytes, at);
    words.emplace_back(begin, at);
  }
  if (limit >= 0 && limit < std::ssize(words)) {
    if (from == Side::kLeft) {
      words.resize(limit + 1);
      words.back().second = bytes.size();
    } else {
      words.erase(words.begin(), words.end() - limit - 1);
      words.front().first = 0;
    }
  }
  List parts(budget);
  for (const auto& [begin, end] : words) parts.push_back(substring(budget, string, begin, end));
  return parts;
}

bool starts_word(char32_t previous, Case target) {
  if (target == Case::kPythonTitle) return !is_upper(previous) && !is_lower(previous);
  return target == Case::kJinjaTitle &&
         (is_space(previous) || std::u32string_view(U"-({[<").find(previous) != kNotFound);
}

}  // namespace

size_t find(Budget& budget, std::string_view bytes, std::string_view needle, size_t from) {
  if (from > bytes.size() || needle.size() > bytes.size() - from) return kNotFound;
  if (needle.empty()) return from;
  // memmem takes linear time; string_view::find can take quadratic.
  const auto* match = static_cast<const char*>(
      ::memmem(bytes.data() + from, bytes.size() - from, needle.data(), needle.size()));
  const size_t at = match ? match - bytes.data() : bytes.size();
  budget.step_over_bytes(at - from + needle.size());
  return match ? at : kNotFound;
}

size_t find_last(Budget& budget, std::string_view bytes, std::string_view needle) {
  if (needle.empty()) return bytes.size();
  for (size_t end = bytes.size(); end >= needle.size(); --end) {
    if (end % 32 == 0) budget.step();
    if (bytes[end - 1] != needle.back()) continue;
    budget.step(1 + needle.size() / 256);
    if (bytes.substr(0, end).ends_with(needle)) return end - needle.size();
  }
  return kNotFound;
}

size_t byte_offset(Budget& budget, const Text& text, int64_t code_point_index) {
  if (code_point_index <= 0) return 0;
  const auto index = static_cast<size_t>(code_point_index);
  if (index >= text.code_points()) return text.size();
  if (text.code_points() == text.size()) return index;
  const bool from_end = index > text.code_points() / 2;
  const size_t distance = from_end ? text.code_points() - index : index;
  budget.step(distance / 8);
  size_t at = from_end ? text.size() : 0;
  for (size_t moved = 0; moved < distance; ++moved) {
    at = from_end ? previous_boundary(text.view(), at) : next_boundary(text.view(), at);
  }
  return at;
}

Value substring(Budget& budget, const Value& string, size_t begin, size_t end) {
  if (begin == 0 && end == string.text().size()) return string;
  Text text(budget);
  text.append(string.text(), begin, end);
  return Value(std::move(text));
}

Value strip(Budget& budget, const Value& string, const Value& characters, Side side) {
  const std::string_view bytes = string.view();
  const auto is_stripped = [&](size_t at) {
    budget.step();
    if (!characters.is_given()) return is_space(code_point_at(bytes, at));
    const std::string_view letter = bytes.substr(at, next_boundary(bytes, at) - at);
    return find(budget, characters.view(), letter) != kNotFound;
  };
  size_t begin = 0;
  size_t end = bytes.size();
  while (side != Side::kRight && begin < end && is_stripped(begin)) {
    begin = next_boundary(bytes, begin);
  }
  while (side != Side::kLeft && begin < end && is_stripped(previous_boundary(bytes, end))) {
    end = previous_boundary(bytes, end);
  }
  return substring(budget, string, begin, end);
}

List split(Budget& budget, const Value& string, const Value& separator, int64_t limit, Side from) {
  if (!separator.is_given()) return split_at_space(budget, string, limit, from);
  const std::string_view needle = separator.view();
  if (needle.empty()) fail_input("cannot split at an empty separator");
  List parts(budget);
  size_t begin = 0;
  size_t end = string.text().size();
  while (std::ssize(parts) != limit) {
    const size_t at = from == Side::kLeft ? find(budget, string.view(), needle, begin)
                                          : find_last(budget, string.view().substr(0, end), needle);
    if (at == kNotFound) break;
    if (from == Side::kLeft) {
      parts.push_back(substring(budget, string, begin, at));
      begin = at + needle.size();
    } else {
      parts.push_back(substring(budget, string, at + needle.size(), end));
      end = at;
    }
  }
  parts.push_back(substring(budget, string, begin, end));
  if (from == Side::kRight) std::reverse(parts.begin(), parts.end());
  return parts;
}

List split_lines(Budget& budget, const Value& string, bool keep_ends) {
  const std::string_view bytes = string.view();
  budget.step(bytes.size() / 4);
  List lines(budget);
  for (size_t begin = 0; begin < bytes.size();) {
    size_t end = begin;
    while (end < bytes.size() && !is_line_break(code_point_at(bytes, end))) {
      end = next_boundary(bytes, end);
    }
    const size_t next = bytes.substr(end).starts_with("\r\n") ? end + 2 : next_boundary(bytes, end);
    lines.push_back(substring(budget, string, begin, keep_ends ? next : end));
    begin = next;
  }
  return lines;
}

Value replace(Budget& budget, const Text& text, const Text& old_text, const Text& new_text,
              int64_t limit) {
  Text result(budget);
  result.reserve(text.size());
  size_t copied = 0;
  size_t from = 0;
  for (int64_t count = 0; count != limit; ++count) {
    const size_t at = find(budget, text.view(), old_text.view(), from);
    if (at == kNotFound) break;
    result.append(text, copied, at);
    result.append(new_text);
    copied = at + old_text.size();
    from = old_text.size() > 0 ? copied : std::max(at + 1, next_boundary(text.view(), at));
  }
  result.append(text, copied, text.size());
  return Value(std::move(result));
}

Value join(Budget& budget, const Text& separator, const List& items) {
  budget.step(items.size());
  Text result(budget);
  for (const Value& item : items) {
    if (&item != items.data()) result.append(separator);
    print(item, result);
  }
  return Value(std::move(result));
}

Value pad(Budget& budget, const Value& string, int64_t width, const Text& fill, Side side) {
  const auto length = static_cast<int64_t>(string.text().code_points());
  if (width <= length) return string;
  const int64_t missing = width - length;
  int64_t before = side == Side::kLeft ? 0 : missing;
  if (side == Side::kBoth) before = missing / 2 + (missing & width & 1);  // as str.center rounds
  Text result(budget);
  result.append_copies(fill, before);
  result.append(string.text());
  result.append_copies(fill, missing - before);
  return Value(std::move(result));
}

Value change_case(Budget& budget, const Text& text, Case target) {
  const std::string_view bytes = text.view();
  Text result(budget);
  result.reserve(bytes.size());
  char32_t previous = 0;
  for (size_t at = 0; at < bytes.size(); at = next_boundary(bytes, at)) {
    const bool is_initial = target != Case::kLower && (at == 0 || starts_word(previous, target));
    if (target == Case::kUpper || (is_initial && target == Case::kJinjaTitle)) {
      result.append(upper_at(bytes, at), text.origin_at(at));
    } else {
      result.append(is_initial ? title_at(bytes, at) : lower_at(bytes, at), text.origin_at(at));
    }
    previous = code_point_at(bytes, at);
  }
  return Value(std::move(result));
}

bool has_case(Budget& budget, std::string_view bytes, Case target) {
  budget.step(bytes.size() / 4);
  bool any_lower = false;
  bool any_upper = false;
  for (size_t at = 0; at < bytes.size(); at = next_boundary(bytes, at)) {
    any_lower = any_lower || is_lower(code_point_at(bytes, at));
    any_upper = any_upper || is_upper(code_point_at(bytes, at));
  }
  return any_lower != any_upper && any_lower == (target == Case::kLower);
}

}  // namespace plimsoll::jinja
