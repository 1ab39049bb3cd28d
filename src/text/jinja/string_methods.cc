#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace plimsoll::jinja {
namespace {

template <Side From>
Value strip_method(const Value& self, const Call& call) {
  return strip(call.budget, self, call.bind({"chars"})[0], From);
}

template <Side From>
Value split_method(const Value& self, const Call& call) {
  const auto [separator, limit] = call.bind({"sep", "maxsplit"});
  return Value::list(split(call.budget, self, separator, limit.int_or(-1), From));
}

Value split_lines_method(const Value& self, const Call& call) {
  return Value::list(split_lines(call.budget, self, call.bind({"keepends"})[0].is_true()));
}

template <Side From>
Value partition(const Value& self, const Call& call) {
  const Value separator = call.only_argument();
  const size_t size = self.text().size();
  size_t begin = From == Side::kLeft ? find(call.budget, self.view(), separator.view())
                                     : find_last(call.budget, self.view(), separator.view());
  size_t end = begin + separator.text().size();
  if (begin == kNotFound) begin = end = From == Side::kLeft ? size : 0;
  List parts({substring(call.budget, self, 0, begin), substring(call.budget, self, begin, end),
              substring(call.budget, self, end, size)},
             call.budget);
  return Value::list(std::move(parts), Kind::kTuple);
}

Value replace_method(const Value& self, const Call& call) {
  const auto [old_text, new_text, limit] = call.bind({"old", "new", "count"}, 2);
  return replace(call.budget, self.text(), old_text.text(), new_text.text(), limit.int_or(-1));
}

Value join_method(const Value& self, const Call& call) {
  const Value list = to_list(call.budget, call.only_argument());
  for (const Value& item : list.items()) {
    if (!item.is(Kind::kString)) item.fail_expected("strings to join");
  }
  return join(call.budget, self.text(), list.items());
}

Value format_method(const Value& self, const Call& call) {
  return format_braces(self.text(), call);
}

template <Case Target>
Value case_method(const Value& self, const Call& call) {
  call.expect_no_arguments();
  return change_case(call.budget, self.text(), Target);
}

// The arguments of a search, with the part of the string that its start and end select.
struct Search {
  Value needle;
  Value window;
  int64_t start;
};

Search bind_search(const Value& self, const Call& call) {
  const auto [needle, start, end] = call.bind({"sub", "start", "end"}, 1);
  const int64_t first = start.int_or(0);
  return {needle, get_slice(call.budget, self, start, end, Value()),
          first < 0 ? std::max<int64_t>(0, first + length_of(self)) : first};
}

template <Side At>
Value has_affix(const Value& self, const Call& call) {
  const Search search = bind_search(self, call);
  const auto matches = [&](const Value& affix) {
    call.budget.step_over_bytes(affix.text().size());
    const std::string_view bytes = search.window.view();
    return At == Side::kLeft ? bytes.starts_with(affix.view()) : bytes.ends_with(affix.view());
  };
  if (!search.needle.is(Kind::kTuple)) return Value::boolean(matches(search.needle));
  for (const Value& affix : search.needle.items()) {
    if (matches(affix)) return Value::boolean(true);
  }
  return Value::boolean(false);
}

template <Side At>
Value remove_affix(const Value& self, const Call& call) {
  const size_t size = call.only_argument().text().size();
  if (!has_affix<At>(self, call).is_true()) return self;
  return At == Side::kLeft ? substring(call.budget, self, size, self.text().size())
                           : substring(call.budget, self, 0, self.text().size() - size);
}

template <Side From, bool MustFind>
Value find_method_of(const Value& self, const Call& call) {
  const Search search = bind_search(self, call);
  const std::string_view bytes = search.window.view();
  const size_t at = From == Side::kLeft ? find(call.budget, bytes, search.needle.view())
                                        : find_last(call.budget, bytes, search.needle.view());
  if (at == kNotFound || search.start > length_of(self)) {
    if (MustFind) fail_input("'{}' did not find the substring", call.name);
    return Value::integer(-1);
  }
  call.budget.step_over_bytes(at);
  return Value::integer(search.start +
                        static_cast<int64_t>(count_code_points(bytes.substr(0, at))));
}

Value count_method(const Value& self, const Call& call) {
  const Search search = bind_search(self, call);
  const std::string_view needle = search.needle.view();
  if (needle.empty()) return Value::integer(length_of(search.window) + 1);
  int64_t count = 0;
  for (size_t at = 0; (at = find(call.budget, search.window.view(), needle, at)) != kNotFound;) {
    at += needle.size();
    ++count;
  }
  return Value::integer(count);
}

template <Side At>
Value pad_method(const Value& self, const Call& call) {
  const auto [width, given_fill] = call.bind({"width", "fillchar"}, 1);
  const Value fill = given_fill.is_given() ? given_fill : Value::string(call.budget, " ");
  if (fill.text().code_points() != 1) fail_input("'{}' fills with one character", call.name);
  return pad(call.budget, self, width.as_int(), fill.text(), At);
}

Value zero_fill(const Value& self, const Call& call) {
  const size_t sign_size = self.view().starts_with('-') || self.view().starts_with('+') ? 1 : 0;
  const int64_t width = std::max(call.only_argument().as_int(), length_of(self));
  Text text(call.budget);
  text.append(self.text(), 0, sign_size);
  text.append_copies(Value::string(call.budget, "0").text(), width - length_of(self));
  text.append(self.text(), sign_size, self.text().size());
  return Value(std::move(text));
}

bool is_letter_or_digit(char32_t code) {
  return is_letter(code) || is_digit(code);
}

template <bool (*Holds)(char32_t)>
Value is_all(const Value& self, const Call& call) {
  call.expect_no_arguments();
  const std::string_view bytes = self.view();
  call.budget.step(bytes.size() / 4);
  size_t at = 0;
  while (at < bytes.size() && Holds(code_point_at(bytes, at))) at = next_boundary(bytes, at);
  return Value::boolean(at > 0 && at == bytes.size());
}

template <Case Target>
Value is_in_case(const Value& self, const Call& call) {
  call.expect_no_arguments();
  return Value::boolean(has_case(call.budget, self.view(), Target));
}

constexpr Builtin kStringMethods[] = {
    {"strip", strip_method<Side::kBoth>},
    {"lstrip", strip_method<Side::kLeft>},
    {"rstrip", strip_method<Side::kRight>},
    {"split", split_method<Side::kLeft>},
    {"rsplit", split_method<Side::kRight>},
    {"splitlines", split_lines_method},
    {"partition", partition<Side::kLeft>},
    {"rpartition", partition<Side::kRight>},
    {"startswith", has_affix<Side::kLeft>},
    {"endswith", has_affix<Side::kRight>},
    {"removeprefix", remove_affix<Side::kLeft>},
    {"removesuffix", remove_affix<Side::kRight>},
    {"replace", replace_method},
    {"join", join_method},
    {"format", format_method},
    {"lower", case_method<Case::kLower>},
    {"upper", case_method<Case::kUpper>},
    {"capitalize", case_method<Case::kCapitalized>},
    {"title", case_method<Case::kPythonTitle>},
    {"find", find_method_of<Side::kLeft, false>},
    {"rfind", find_method_of<Side::kRight, false>},
    {"index", find_method_of<Side::kLeft, true>},
    {"rindex", find_method_of<Side::kRight, true>},
    {"count", count_method},
    {"ljust", pad_method<Side::kLeft>},
    {"rjust", pad_method<Side::kRight>},
    {"center", pad_method<Side::kBoth>},
    {"zfill", zero_fill},
    {"isalpha", is_all<is_letter>},
    {"isalnum", is_all<is_letter_or_digit>},
    {"isdigit", is_all<is_digit>},
    {"isdecimal", is_all<is_digit>},
    {"isspace", is_all<is_space>},
    {"islower", is_in_case<Case::kLower>},
    {"isupper", is_in_case<Case::kUpper>},
};

}  // namespace

const Builtin* find_string_method(std::string_view name) {
  return find_named<Builtin>(kStringMethods, name);
}

}  // namespace plimsoll::jinja
