#include "text/jinja/formatting.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace plimsoll::jinja {
namespace {

constexpr int kMaxFieldWidth = 1000;

// How to write one field. There is no 'c' type: it would turn the caller's number into the
// template's text.
struct Field {
  std::string fill = " ";
  char align = 0;
  char sign = 0;
  bool zero_padded = false;
  int width = 0;
  int precision = -1;
  char type = 0;
};

// Removes and returns the first byte if it is one of `choices`.
char take_one_of(std::string_view& rest, std::string_view choices) {
  if (rest.empty() || choices.find(rest[0]) == kNotFound) return 0;
  const char taken = rest[0];
  rest.remove_prefix(1);
  return taken;
}

int take_count(std::string_view& rest) {
  int count = 0;
  while (const char digit = take_one_of(rest, "0123456789")) {
    count = count * 10 + (digit - '0');
    if (count > kMaxFieldWidth) fail_input("a number in a format is over {}", kMaxFieldWidth);
  }
  return count;
}

void take_sizes(std::string_view& rest, Field& field) {
  field.width = take_count(rest);
  if (take_one_of(rest, ".")) field.precision = take_count(rest);
}

std::string number_text(const Value& number, const Field& field) {
  std::string pattern = "{:";
  if (field.sign) pattern += field.sign;
  if (field.zero_padded && field.width > 0) pattern += fmt::format("0{}", field.width);
  if (std::string_view("dxXob").find(field.type) != kNotFound ||
      (field.type == 0 && number.is_integral())) {
    if (field.type) pattern += field.type;
    return fmt::format(fmt::runtime(pattern + "}"), number.as_int());
  }
  pattern += fmt::format(".{}", field.precision < 0 ? 6 : field.precision);
  pattern += field.type ? field.type : 'g';
  return fmt::format(fmt::runtime(pattern + "}"), number.as_float());
}

void write_field(const Value& value, const Field& field, Origin pattern_origin, Text& out) {
  Budget& budget = out.budget();
  const bool has_number_style = field.sign || field.zero_padded || field.precision >= 0;
  Value text;
  if (field.type ? field.type != 's' : value.is_number() && has_number_style) {
    text = Value::string(budget, number_text(value, field), pattern_origin);
  } else {
    text = to_string(budget, value);
    if (field.precision >= 0) {
      text = substring(budget, text, 0, byte_offset(budget, text.text(), field.precision));
    }
  }
  const auto missing = std::max<int64_t>(0, field.width - length_of(text));
  const char align = field.align ? field.align : (value.is_number() ? '>' : '<');
  const int64_t before = align == '>' ? missing : (align == '^' ? missing / 2 : 0);
  for (int64_t at = 0; at < before; ++at) out.append(field.fill, pattern_origin);
  out.append(text.text());
  for (int64_t at = before; at < missing; ++at) out.append(field.fill, pattern_origin);
}

Value to_repr(Budget& budget, const Value& value) {
  Text text(budget);
  print_repr(value, text);
  return Value(std::move(text));
}

Field take_percent_field(std::string_view& rest) {
  Field field{.align = '>'};
  while (const char flag = take_one_of(rest, "-+ 0")) {
    if (flag == '-') field.align = '<';
    if (flag == '+' || flag == ' ') field.sign = flag;
    if (flag == '0') field.zero_padded = true;
  }
  take_sizes(rest, field);
  field.type = take_one_of(rest, "srdixXofeEgG");
  if (!field.type) fail_input("unsupported format at '%{}'", excerpt(rest));
  if (field.type == 'i') field.type = 'd';
  return field;
}

Field parse_brace_field(std::string_view rest) {
  Field field;
  const size_t second = next_boundary(rest, 0);
  if (second < rest.size() && std::string_view("<>^").find(rest[second]) != kNotFound) {
    field.fill = rest.substr(0, std::min<size_t>(second, 4));
    rest.remove_prefix(second);
  }
  field.align = take_one_of(rest, "<>^");
  field.sign = take_one_of(rest, "+ ");
  field.zero_padded = take_one_of(rest, "0") != 0;
  take_sizes(rest, field);
  field.type = take_one_of(rest, "sdxXobfeEgG");
  if (!rest.empty()) fail_input("unsupported format at '{}'", excerpt(rest));
  return field;
}

Value named_argument(Budget& budget, const Dict& arguments, std::string_view name) {
  const Value* value = find_entry(budget, arguments, Value::string(budget, name));
  if (!value) fail_input("the format needs an argument named '{}'", excerpt(name));
  return *value;
}

Value numbered_argument(const List& arguments, size_t index) {
  if (index >= arguments.size()) {
    fail_input("the format needs more than the {} arguments given", arguments.size());
  }
  return arguments[index];
}

Value brace_argument(std::string_view name, const Call& call, size_t& next_index) {
  if (name.empty()) return numbered_argument(call.positional, next_index++);
  size_t index = 0;
  if (std::from_chars(name.begin(), name.end(), index).ptr == name.end()) {
    return numbered_argument(call.positional, index);
  }
  return named_argument(call.budget, call.keywords, name);
}

}  // namespace

Value format_percent(Budget& budget, const Text& pattern, const Value& arguments) {
  const Value values =
      arguments.is(Kind::kTuple) ? arguments : Value::list(List({arguments}, budget));
  budget.step(pattern.size() / 4);
  Text out(budget);
  size_t used = 0;
  for (std::string_view rest = pattern.view(); !rest.empty();) {
    const size_t at = pattern.size() - rest.size();
    const size_t literal = std::min(rest.find('%'), rest.size());
    out.append(pattern, at, at + literal);
    rest.remove_prefix(literal);
    if (!take_one_of(rest, "%")) break;
    if (take_one_of(rest, "%")) {
      out.append("%", pattern.least_trusted_origin());
      continue;
    }
    Value value;
    if (const size_t close = rest.starts_with('(') ? rest.find(')') : kNotFound;
        close != kNotFound) {
      value = named_argument(budget, arguments.entries(), rest.substr(1, close - 1));
      rest.remove_prefix(close + 1);
    } else {
      value = numbered_argument(values.items(), used++);
    }
    Field field = take_percent_field(rest);
    if (field.type == 'r') {
      value = to_repr(budget, value);
      field.type = 's';
    } else if (field.type == 'd' && value.is(Kind::kFloat)) {
      value = Value::integer(truncate_to_int(value.as_float()));
    }
    write_field(value, field, pattern.least_trusted_origin(), out);
  }
  if (used < values.items().size() && !arguments.is(Kind::kDict)) {
    fail_input("the format uses {} of its {} arguments", used, values.items().size());
  }
  return Value(std::move(out));
}

Value format_braces(const Text& pattern, const Call& call) {
  const std::string_view bytes = pattern.view();
  call.budget.step(bytes.size() / 4);
  Text out(call.budget);
  size_t next_index = 0;
  for (size_t at = 0; at < bytes.size();) {
    const size_t open = std::min(bytes.find_first_of("{}", at), bytes.size());
    out.append(pattern, at, open);
    if (open == bytes.size()) break;
    if (open + 1 < bytes.size() && bytes[open + 1] == bytes[open]) {
      out.append(pattern, open, open + 1);
      at = open + 2;
      continue;
    }
    const size_t close = bytes.find('}', open + 1);
    if (bytes[open] == '}' || close == kNotFound) fail_input("a format has an unmatched brace");
    std::string_view name = bytes.substr(open + 1, close - open - 1);
    const size_t colon = name.find(':');
    const Field field = colon == kNotFound ? Field() : parse_brace_field(name.substr(colon + 1));
    name = name.substr(0, colon);
    const bool as_repr = name.ends_with("!r");
    if (as_repr || name.ends_with("!s")) name.remove_suffix(2);
    const Value value = brace_argument(name, call, next_index);
    write_field(as_repr ? to_repr(call.budget, value) : value, field,
                pattern.least_trusted_origin(), out);
    at = close + 1;
  }
  return Value(std::move(out));
}

}  // namespace plimsoll::jinja
