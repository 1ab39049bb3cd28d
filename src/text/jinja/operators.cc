#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/formatting.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace plimsoll::jinja {
namespace {

[[noreturn]] void fail_operands(std::string_view symbol, const Value& left, const Value& right) {
  left.require_defined();
  right.require_defined();
  fail_input("'{}' is not supported between '{}' and '{}'", symbol, type_name(left.kind()),
             type_name(right.kind()));
}

[[noreturn]] void fail_overflow() {
  fail_input("an integer does not fit in 64 bits");
}

int64_t multiply(int64_t left, int64_t right) {
  int64_t product = 0;
  if (__builtin_mul_overflow(left, right, &product)) fail_overflow();
  return product;
}

int64_t power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = multiply(result, base);
    if (exponent > 1) base = multiply(base, base);
  }
  return result;
}

int64_t calculate_ints(std::string_view symbol, int64_t left, int64_t right) {
  if (symbol == "*") return multiply(left, right);
  if (symbol == "**") return power(left, right);
  if (symbol == "+" || symbol == "-") {
    int64_t result = 0;
    const bool overflows = symbol == "+" ? __builtin_add_overflow(left, right, &result)
                                         : __builtin_sub_overflow(left, right, &result);
    if (overflows) fail_overflow();
    return result;
  }
  if (right == 0) fail_input("division by zero");
  if (right == -1) return symbol == "%" ? 0 : multiply(left, -1);  // the lowest int / -1 traps
  const bool rounds_up = left % right != 0 && (left < 0) != (right < 0);
  if (symbol == "%") return left % right + (rounds_up ? right : 0);
  return left / right - (rounds_up ? 1 : 0);
}

double calculate_floats(std::string_view symbol, double left, double right) {
  if (symbol == "+") return left + right;
  if (symbol == "-") return left - right;
  if (symbol == "*") return left * right;
  if (symbol == "**") return std::pow(left, right);
  if (right == 0) fail_input("division by zero");
  if (symbol == "/") return left / right;
  double remainder = std::fmod(left, right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
  return symbol == "%" ? std::copysign(remainder, right) : std::round((left - remainder) / right);
}

Value concatenate(Budget& budget, const Value& left, const Value& right) {
  if (left.is(Kind::kString)) {
    Text text(budget);
    text.reserve(left.text().size() + right.text().size());
    text.append(left.text());
    text.append(right.text());
    return Value(std::move(text));
  }
  List items(budget);
  items.reserve(left.items().size() + right.items().size());
  for (const Value& item : left.items()) items.push_back(item);
  for (const Value& item : right.items()) items.push_back(item);
  return Value::list(std::move(items), left.kind());
}

Value repeat(Budget& budget, const Value& sequence, int64_t count) {
  if (sequence.is(Kind::kString)) {
    Text text(budget);
    text.append_copies(sequence.text(), std::max<int64_t>(count, 0));
    return Value(std::move(text));
  }
  List items(budget);
  for (int64_t copy = 0; copy < count && !sequence.items().empty(); ++copy) {
    for (const Value& item : sequence.items()) items.push_back(item);
  }
  return Value::list(std::move(items), sequence.kind());
}

bool is_sequence(const Value& value) {
  return value.is(Kind::kString) || value.has_items();
}

size_t common_prefix(Budget& budget, const List& left, const List& right) {
  size_t count = 0;
  while (count < left.size() && count < right.size() && equal(budget, left[count], right[count])) {
    ++count;
  }
  return count;
}

bool equal_dicts(Budget& budget, const Dict& left, const Dict& right) {
  if (left.size() != right.size()) return false;
  for (const auto& [key, value] : left) {
    const Value* other = find_entry(budget, right, key);
    if (other == nullptr || !equal(budget, value, *other)) return false;
  }
  return true;
}

}  // namespace

bool equal(Budget& budget, const Value& left, const Value& right) {
  budget.step();
  if (left.is_integral() && right.is_integral()) return left.as_int() == right.as_int();
  if (left.is_number() && right.is_number()) return left.as_float() == right.as_float();
  if (left.kind() != right.kind()) return false;
  if (left.is(Kind::kString)) {
    if (left.text().size() != right.text().size()) return false;
    budget.step(left.text().size() / 256);
    return left.view() == right.view();
  }
  if (left.has_items()) {
    return left.items().size() == right.items().size() &&
           common_prefix(budget, left.items(), right.items()) == left.items().size();
  }
  if (left.is(Kind::kDict)) return equal_dicts(budget, left.entries(), right.entries());
  if (left.is(Kind::kNamespace)) return &left.entries() == &right.entries();
  return left.kind() <= Kind::kNone;
}

bool less(Budget& budget, const Value& left, const Value& right) {
  budget.step();
  if (left.is_integral() && right.is_integral()) return left.as_int() < right.as_int();
  if (left.is_number() && right.is_number()) return left.as_float() < right.as_float();
  if (left.kind() != right.kind() || !is_sequence(left)) fail_operands("<", left, right);
  if (left.is(Kind::kString)) {
    budget.step(std::min(left.text().size(), right.text().size()) / 256);
    return left.view() < right.view();
  }
  const size_t same = common_prefix(budget, left.items(), right.items());
  if (same == right.items().size()) return false;
  return same == left.items().size() || less(budget, left.items()[same], right.items()[same]);
}

bool contains(Budget& budget, const Value& container, const Value& item) {
  if (container.is(Kind::kString)) return find(budget, container.view(), item.view()) != kNotFound;
  if (container.is(Kind::kDict)) return find_entry(budget, container.entries(), item) != nullptr;
  const Value candidates = to_list(budget, container);
  for (const Value& candidate : candidates.items()) {
    if (equal(budget, candidate, item)) return true;
  }
  return false;
}

bool compare(Budget& budget, std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==") return equal(budget, left, right);
  if (symbol == "!=") return !equal(budget, left, right);
  if (symbol == "in") return contains(budget, right, left);
  if (symbol == "not in") return !contains(budget, right, left);
  const bool strictly = symbol[0] == '<' ? less(budget, left, right) : less(budget, right, left);
  return strictly || (symbol.ends_with('=') && equal(budget, left, right));
}

Value calculate(Budget& budget, std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "~") return concatenate(budget, to_string(budget, left), to_string(budget, right));
  if (left.is_number() && right.is_number()) {
    if (left.is_integral() && right.is_integral() && symbol != "/" &&
        (symbol != "**" || right.as_int() >= 0)) {
      return Value::integer(calculate_ints(symbol, left.as_int(), right.as_int()));
    }
    return Value::real(calculate_floats(symbol, left.as_float(), right.as_float()));
  }
  if (symbol == "+" && is_sequence(left) && left.kind() == right.kind()) {
    return concatenate(budget, left, right);
  }
  if (symbol == "*" && is_sequence(left)) return repeat(budget, left, right.as_int());
  if (symbol == "*" && is_sequence(right)) return repeat(budget, right, left.as_int());
  if (symbol == "%" && left.is(Kind::kString)) return format_percent(budget, left.text(), right);
  fail_operands(symbol, left, right);
}

Value negate(const Value& number) {
  if (number.is_integral()) return Value::integer(multiply(number.as_int(), -1));
  return Value::real(-number.as_float());
}

int64_t truncate_to_int(double number) {
  if (!(std::fabs(number) < 0x1p63)) fail_overflow();
  return static_cast<int64_t>(number);
}

}  // namespace plimsoll::jinja
