// cast, and the operators that Python writes as + - * / and //.

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "device/picture_math.h"
#include "image/pipeline/operator.h"

namespace plimsoll::dali {
namespace {

using Kind = ElementStep::Kind;

struct Function {
  std::string_view name;
  size_t terms;
  Kind kind;
  Kind swapped;  // for when the right term goes through the steps
};

// A sign is a product.
constexpr Function kFunctions[] = {{"add", 2, Kind::kAdd, Kind::kAdd},
                                   {"sub", 2, Kind::kSubtract, Kind::kSubtractFrom},
                                   {"mul", 2, Kind::kMultiply, Kind::kMultiply},
                                   {"div", 2, Kind::kDivide, Kind::kDivideInto},
                                   {"fdiv", 2, Kind::kDivide, Kind::kDivideInto},
                                   {"minus", 1, Kind::kMultiply, Kind::kMultiply},
                                   {"plus", 1, Kind::kMultiply, Kind::kMultiply}};

// In the order of ElementType.
constexpr std::string_view kTypeNames[] = {"bool",   "uint8",   "uint16",  "uint32",
                                           "uint64", "int8",    "int16",   "int32",
                                           "int64",  "float16", "float32", "float64"};

// ElementType lists each family from narrow to wide, and floats last.
ElementType promoted(ElementType left, ElementType right) {
  const auto [low, high] = std::minmax(left, right);
  if (!is_signed_integer(high) || is_signed_integer(low) || low == ElementType::kBool) return high;
  const int wider_signed = static_cast<int>(low) - static_cast<int>(ElementType::kUint8) +
                           static_cast<int>(ElementType::kInt16);
  return std::clamp(static_cast<ElementType>(wider_signed), high, ElementType::kInt64);
}

ElementType result_type(const Function& function, ElementType left, ElementType right) {
  const ElementType type = function.terms == 1 ? left : promoted(left, right);
  if (function.name == "fdiv" && !is_floating(type)) return ElementType::kFloat32;
  if (type == ElementType::kBool && function.name != "mul") {
    fail_input("`{}` is not defined for booleans alone", function.name);
  }
  return type;
}

struct Term {
  std::optional<Value> constant;
  int node = 0;
  std::optional<ElementType> type;
  std::optional<int> rank;

  const Value& of(const Sample& sample) const { return constant ? *constant : sample.values[node]; }
};

Term scalar_term(Call& call, ElementType type, double number) {
  return {tensor_at(call.add_constants({&number, 1}), type, {}), 0, type, 0};
}

// "&1" is an input, and "$0:int32" one of the constants of that family.
Term read_term(Call& call, std::string_view word) {
  size_t index = 0;
  if (word.size() > 1) {
    const auto [end, error] = std::from_chars(word.data() + 1, word.data() + word.size(), index);
    const std::string_view rest(end, word.data() + word.size());
    if (error == std::errc{} && word[0] == '&' && rest.empty() &&
        index < call.node().inputs.size()) {
      const int node = call.node().inputs[index];
      return {std::nullopt, node, call.operator_at(node).type, call.operator_at(node).rank};
    }
    const auto* const name = std::ranges::find(kTypeNames, rest.substr(rest.empty() ? 0 : 1));
    if (error == std::errc{} && word[0] == '$' && name != std::end(kTypeNames)) {
      const auto type = static_cast<ElementType>(name - kTypeNames);
      const auto numbers =
          call.numbers(is_floating(type) ? "real_constants" : "integer_constants", kAnyNumbers);
      if (numbers && index < numbers->size()) {
        return scalar_term(call, type, cast_element(type, (*numbers)[index]));
      }
    }
  }
  fail_input("the term `{:.60}` is not supported", word);
}

// Gives `value` the shape that it has beside `other`.
void broadcast(Plan& plan, Value& value, const Value& other) {
  if (other.rank() > value.rank()) value.layout = other.layout;
  if (other.rank() == value.rank() && value.layout.empty()) value.layout = other.layout;
  for (const int axis : {kChannel, kY, kX}) {
    if (value.rank() < other.rank() && std::ranges::count(value.axes, axis) == 0) {
      value.axes.insert(value.axes.begin(), axis);
    }
  }
  const Extents others = other.extents();
  Triple extents = value.pass.extents();
  for (int dimension = 0; dimension < other.rank(); ++dimension) {
    int64_t& extent = extents[value.axes[dimension + value.rank() - other.rank()]];
    if (extent == 1) extent = others[dimension];
  }
  if (extents == value.pass.extents()) return;
  Grid grid = plan.address(value);
  for (int axis = 0; axis < kAxes; ++axis) {
    if (value.pass.extents()[axis] == 1) grid.strides[axis] = 0;
  }
  value.pass = pass_over(grid, extents);
}

// The larger term goes through the steps, and the other is their operand.
Value combine(Plan& plan, const Function& function, const Value& left, const Value& right) {
  const auto weight = [](const Value& value) {
    return std::pair(element_count(value.pass.extents()),
                     value.pass.source.space != Grid::Space::kConstants);
  };
  const bool swaps = weight(right) > weight(left);
  Value value = swaps ? right : left;
  const Value& other = swaps ? left : right;
  broadcast(plan, value, other);
  value.add_step(swaps ? function.swapped : function.kind,
                 result_type(function, left.type, right.type), plan.operand_for(value, other));
  return value;
}

}  // namespace

Operator make_cast(Call& call) {
  auto [result, input] = call.like_input();
  result.type = call.type("dtype");
  if (!result.type) fail_input("it needs `dtype`");
  result.apply = [input = input, type = *result.type](const Sample& sample) {
    Value value = sample.values[input];
    value.cast(type);
    return value;
  };
  return result;
}

Operator make_arithmetic(Call& call) {
  const std::string expression = call.text("expression_desc").value_or("");
  const size_t open = expression.find('(');
  const std::string_view name = std::string_view(expression).substr(0, open);
  const auto* const function = std::ranges::find(kFunctions, name, &Function::name);
  if (function == std::end(kFunctions) || open == std::string::npos || !expression.ends_with(')')) {
    fail_input("the function `{:.60}` is not supported; + - * / and // are", name);
  }
  call.accept({"real_constants", "integer_constants"});
  const std::string words = expression.substr(open + 1, expression.size() - open - 2);
  const size_t space = function->terms == 1 ? words.size() : words.find(' ');
  if (space == std::string::npos) fail_input("`{}` takes two terms", name);
  const Term left = read_term(call, words.substr(0, space));
  const Term right = function->terms == 1
                         ? scalar_term(call, ElementType::kInt8, name == "minus" ? -1 : 1)
                         : read_term(call, words.substr(space + 1));
  Operator result;
  if (left.type && right.type) result.type = result_type(*function, *left.type, *right.type);
  if (left.rank && right.rank) result.rank = std::max(*left.rank, *right.rank);
  result.apply = [function, left, right](const Sample& sample) {
    return combine(sample.plan, *function, left.of(sample), right.of(sample));
  };
  return result;
}

}  // namespace plimsoll::dali
