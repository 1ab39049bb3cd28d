// Filters of strings, numbers and single values.

#include <charconv>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace plimsoll::jinja {
namespace {

Value string_filter(const Value& self, const Call& call) {
  call.expect_no_arguments();
  return to_string(call.budget, self);
}

Value default_filter(const Value& self, const Call& call) {
  const auto [fallback, if_false] = call.bind({"default_value", "boolean"});
  if (!self.is(Kind::kUndefined) && (self.is_true() || !if_false.is_true())) return self;
  return fallback.is(Kind::kAbsent) ? Value::string(call.budget, "") : fallback;
}

Value trim(const Value& self, const Call& call) {
  return strip(call.budget, to_string(call.budget, self), call.bind({"chars"})[0], Side::kBoth);
}

template <Case Target>
Value case_filter(const Value& self, const Call& call) {
  return change_case(call.budget, string_filter(self, call).text(), Target);
}

Value replace_filter(const Value& self, const Call& call) {
  const auto [old_text, new_text, limit] = call.bind({"old", "new", "count"}, 2);
  Budget& budget = call.budget;
  return replace(budget, to_string(budget, self).text(), to_string(budget, old_text).text(),
                 to_string(budget, new_text).text(), limit.int_or(-1));
}

Value format_filter(const Value& self, const Call& call) {
  const Value arguments = call.keywords.empty() ? Value::list(List(call.positional), Kind::kTuple)
                                                : Value::dict(Dict(call.keywords));
  return format_percent(call.budget, to_string(call.budget, self).text(), arguments);
}

Value center(const Value& self, const Call& call) {
  return pad(call.budget, to_string(call.budget, self), call.bind({"width"})[0].int_or(80),
             Value::string(call.budget, " ").text(), Side::kBoth);
}

// A string as it is, and a number as that many spaces.
Value indentation(Budget& budget, const Value& width) {
  if (width.is(Kind::kString)) return width;
  return calculate(budget, "*", Value::string(budget, " "), width);
}

Value indent(const Value& self, const Call& call) {
  const auto [width, indents_first, indents_blank] = call.bind({"width", "first", "blank"});
  Budget& budget = call.budget;
  const Value margin = indentation(budget, width.is_given() ? width : Value::integer(4));
  const Value terminated = calculate(budget, "+", self, Value::string(budget, "\n"));
  const List lines = split_lines(budget, terminated, false);
  Text out(budget);
  for (const Value& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) out.append("\n", self.text().least_trusted_origin());
    if (is_first ? indents_first.is_true() : indents_blank.is_true() || line.is_true()) {
      out.append(margin.text());
    }
    out.append(line.text());
  }
  return Value(std::move(out));
}

Value truncate(const Value& self, const Call& call) {
  const auto [width, cuts_words, given_end, leeway] =
      call.bind({"length", "killwords", "end", "leeway"});
  Budget& budget = call.budget;
  const Value end = given_end.is_given() ? given_end : Value::string(budget, "...");
  const int64_t limit = width.int_or(255);
  if (limit < length_of(end)) fail_input("'truncate' needs a length that holds its ending");
  if (length_of(self) - limit <= leeway.int_or(5)) return self;
  Value kept = substring(budget, self, 0, byte_offset(budget, self.text(), limit - length_of(end)));
  if (!cuts_words.is_true()) {
    kept = split(budget, kept, Value::string(budget, " "), 1, Side::kRight).front();
  }
  return calculate(budget, "+", kept, end);
}

std::string escape_html(char32_t code) {
  if (code == '&') return "&amp;";
  if (code == '<') return "&lt;";
  if (code == '>') return "&gt;";
  if (code == '"') return "&#34;";
  return code == '\'' ? "&#39;" : "";
}

Value escape(const Value& self, const Call& call) {
  Text out(call.budget);
  append_escaped(string_filter(self, call).text(), escape_html, out);
  return Value(std::move(out));
}

// The parameters are those of the filter in `transformers`, not of Jinja's own.
Value to_json(const Value& self, const Call& call) {
  const auto [ensure_ascii, width, separators, sort_keys] =
      call.bind({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style{Value::string(call.budget, width.is_given() ? "," : ", "),
                  Value::string(call.budget, ": "),
                  width.is_given() ? indentation(call.budget, width) : Value(),
                  ensure_ascii.is_true(), sort_keys.is_true()};
  if (separators.is_given()) {
    if (separators.items().size() != 2) fail_input("'tojson' needs two separators");
    style.item_separator = separators.items()[0];
    style.key_separator = separators.items()[1];
  }
  Text out(call.budget);
  print_json(self, style, out);
  return Value(std::move(out));
}

template <typename Number, typename... Base>
std::optional<Number> parse_number(Budget& budget, const Value& value, Base... base) {
  if (!value.is(Kind::kString)) return {};
  const Value stripped = strip(budget, value, Value(), Side::kBoth);
  std::string_view digits = stripped.view();
  budget.step(digits.size() / 4);
  if (digits.starts_with('+')) digits.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number, base...);
  if (error != std::errc() || end != digits.end()) return {};
  return number;
}

std::optional<double> to_float(Budget& budget, const Value& value) {
  value.require_defined();
  if (value.is_number()) return value.as_float();
  return parse_number<double>(budget, value);
}

Value float_filter(const Value& self, const Call& call) {
  const Value fallback = call.bind({"default"})[0];
  if (const auto number = to_float(call.budget, self)) return Value::real(*number);
  return fallback.is(Kind::kAbsent) ? Value::real(0) : fallback;
}

Value int_filter(const Value& self, const Call& call) {
  const auto [fallback, given_base] = call.bind({"default", "base"});
  const int64_t base = given_base.int_or(10);
  if (base < 2 || base > 36) fail_input("'int' needs a base from 2 to 36, not {}", base);
  if (self.is_integral()) return Value::integer(self.as_int());
  if (const auto number = parse_number<int64_t>(call.budget, self, static_cast<int>(base))) {
    return Value::integer(*number);
  }
  if (const auto number = to_float(call.budget, self); number && std::isfinite(*number)) {
    return Value::integer(truncate_to_int(*number));
  }
  return fallback.is(Kind::kAbsent) ? Value::integer(0) : fallback;
}

Value absolute(const Value& self, const Call& call) {
  call.expect_no_arguments();
  if (std::signbit(self.as_float())) return negate(self);
  return self.is_integral() ? Value::integer(self.as_int()) : self;
}

Value round_filter(const Value& self, const Call& call) {
  const auto [precision, given_method] = call.bind({"precision", "method"});
  const std::string_view method = given_method.is_given() ? given_method.view() : "common";
  const int64_t digits = precision.int_or(0);
  if (digits < 0 || digits > 100) fail_input("'round' keeps 0 to 100 digits, not {}", digits);
  if (method == "common") {
    if (self.is_integral()) return Value::integer(self.as_int());
    // Printing rounds the exact binary value, as Python does; scaling would round twice.
    const std::string text = fmt::format("{:.{}f}", self.as_float(), digits);
    return Value::real(to_float(call.budget, Value::string(call.budget, text)).value_or(0));
  }
  if (method != "ceil" && method != "floor") fail_input("'round' knows common, ceil and floor");
  const double scale = std::pow(10.0, static_cast<double>(digits));
  const double scaled = self.as_float() * scale;
  return Value::real((method == "ceil" ? std::ceil(scaled) : std::floor(scaled)) / scale);
}

Value attribute(const Value& self, const Call& call) {
  const Value name = call.bind({"name"}, 1)[0];
  if (self.is(Kind::kDict) && !find_method(Kind::kDict, name.view())) {
    return Value::undefined(name, Kind::kDict);
  }
  return get_attribute(call.budget, self, name);
}

constexpr Builtin kFilters[] = {
    {"trim", trim},
    {"tojson", to_json},
    {"string", string_filter},
    {"safe", string_filter},
    {"default", default_filter},
    {"d", default_filter},
    {"lower", case_filter<Case::kLower>},
    {"upper", case_filter<Case::kUpper>},
    {"capitalize", case_filter<Case::kCapitalized>},
    {"title", case_filter<Case::kJinjaTitle>},
    {"replace", replace_filter},
    {"format", format_filter},
    {"center", center},
    {"indent", indent},
    {"truncate", truncate},
    {"escape", escape},
    {"e", escape},
    {"float", float_filter},
    {"int", int_filter},
    {"abs", absolute},
    {"round", round_filter},
    {"attr", attribute},
};

}  // namespace

Value apply_filter(const Value& self, const Call& call) {
  const Builtin* filter = find_named<Builtin>(kFilters, call.name);
  if (!filter) filter = find_sequence_filter(call.name);
  if (!filter) fail_input("unknown filter '{}'", excerpt(call.name));
  call.budget.step();
  return filter->apply(self, call);
}

}  // namespace plimsoll::jinja
