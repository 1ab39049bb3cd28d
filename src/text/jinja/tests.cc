// What may follow `is`.

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace plimsoll::jinja {
namespace {

template <Kind... Kinds>
bool is_any_of(const Value& self, const Call& call) {
  call.expect_no_arguments();
  return (self.is(Kinds) || ...);
}

bool is_defined(const Value& self, const Call& call) {
  return !is_any_of<Kind::kUndefined>(self, call);
}

template <bool Expected>
bool is_exactly(const Value& self, const Call& call) {
  return is_any_of<Kind::kBool>(self, call) && self.is_true() == Expected;
}

// Python asks only for a length and subscripts, which dicts and Undefined have too.
bool is_sequence(const Value& self, const Call& call) {
  return is_any_of<Kind::kString, Kind::kList, Kind::kTuple, Kind::kDict, Kind::kUndefined>(self,
                                                                                            call);
}

bool is_iterable(const Value& self, const Call& call) {
  return is_sequence(self, call) || self.is(Kind::kGenerator) || self.is(Kind::kLoop);
}

template <char... Symbol>
bool compares(const Value& self, const Call& call) {
  static constexpr char kSymbol[] = {Symbol..., '\0'};
  return compare(call.budget, kSymbol, self, call.only_argument());
}

bool is_divisible(const Value& number, const Value& divisor, Budget& budget) {
  return calculate(budget, "%", number, divisor).as_float() == 0;
}

bool is_divisible_by(const Value& self, const Call& call) {
  return is_divisible(self, call.bind({"num"}, 1)[0], call.budget);
}

template <bool Even>
bool has_parity(const Value& self, const Call& call) {
  call.expect_no_arguments();
  return calculate(call.budget, "%", self, Value::integer(2)).as_float() == (Even ? 0 : 1);
}

template <Case Target>
bool is_in_case(const Value& self, const Call& call) {
  call.expect_no_arguments();
  return has_case(call.budget, to_string(call.budget, self).view(), Target);
}

bool is_same_as(const Value& self, const Call& call) {
  const Value other = call.only_argument();
  if (self.kind() != other.kind()) return false;
  if (self.has_items()) return &self.items() == &other.items();
  if (self.is(Kind::kDict)) return &self.entries() == &other.entries();
  return equal(call.budget, self, other);
}

constexpr Test kTests[] = {
    {"defined", is_defined},
    {"undefined", is_any_of<Kind::kUndefined>},
    {"none", is_any_of<Kind::kNone>},
    {"string", is_any_of<Kind::kString>},
    {"mapping", is_any_of<Kind::kDict>},
    {"iterable", is_iterable},
    {"sequence", is_sequence},
    {"true", is_exactly<true>},
    {"false", is_exactly<false>},
    {"boolean", is_any_of<Kind::kBool>},
    {"integer", is_any_of<Kind::kInt>},
    {"float", is_any_of<Kind::kFloat>},
    {"number", is_any_of<Kind::kBool, Kind::kInt, Kind::kFloat>},
    {"callable",
     is_any_of<Kind::kFunction, Kind::kMethod, Kind::kMacro, Kind::kLoop, Kind::kUndefined>},
    {"equalto", compares<'=', '='>},
    {"eq", compares<'=', '='>},
    {"==", compares<'=', '='>},
    {"ne", compares<'!', '='>},
    {"!=", compares<'!', '='>},
    {"lessthan", compares<'<'>},
    {"lt", compares<'<'>},
    {"<", compares<'<'>},
    {"le", compares<'<', '='>},
    {"<=", compares<'<', '='>},
    {"greaterthan", compares<'>'>},
    {"gt", compares<'>'>},
    {">", compares<'>'>},
    {"ge", compares<'>', '='>},
    {">=", compares<'>', '='>},
    {"in", compares<'i', 'n'>},
    {"sameas", is_same_as},
    {"divisibleby", is_divisible_by},
    {"even", has_parity<true>},
    {"odd", has_parity<false>},
    {"lower", is_in_case<Case::kLower>},
    {"upper", is_in_case<Case::kUpper>},
};

}  // namespace

bool apply_test(const Value& self, const Call& call) {
  const Test* test = find_named<Test>(kTests, call.name);
  if (!test) fail_input("unknown test '{}'", excerpt(call.name));
  call.budget.step();
  return test->holds(self, call);
}

}  // namespace plimsoll::jinja
