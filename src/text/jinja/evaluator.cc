#include "text/jinja/evaluator.h"

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/unicode.h"

namespace plimsoll::jinja {
namespace {

constexpr int kMaxEvaluationDepth = 800;  // the tests run this deep on a stack of 1 MiB

}  // namespace

Evaluator::Visit::Visit(Evaluator& evaluator, const Node& node) : depth_(evaluator.depth_) {
  if (node.line > 0) evaluator.line_ = node.line;
  evaluator.budget_.step();
  if (++depth_ > kMaxEvaluationDepth) {
    fail_input("rendering recurses more than {} levels deep", kMaxEvaluationDepth);
  }
}

Text Evaluator::run(const Node& root) {
  try {
    Scope scope(budget_, nullptr);
    Text out(budget_);
    execute(root, scope, out);
    return out;
  } catch (const Error& error) {
    fail(error.kind(), "line {}: {}", line_, error.what());
  }
}

Value Evaluator::evaluate(const Node& node, const Scope& scope) {
  const Visit visit(*this, node);
  switch (node.kind) {
    case NodeKind::kVariable:
      return look_up(node, scope);
    case NodeKind::kList:
    case NodeKind::kTuple:
      return evaluate_sequence(node, scope);
    case NodeKind::kDict:
      return evaluate_dict(node, scope);
    case NodeKind::kAttribute:
    case NodeKind::kItem:
    case NodeKind::kSlice:
      return evaluate_access(node, scope);
    case NodeKind::kCall:
      return evaluate_call(node, scope);
    case NodeKind::kFilter:
    case NodeKind::kTest:
      return apply(node, evaluate(node.children[0], scope), scope);
    case NodeKind::kNot:
    case NodeKind::kSign:
      return evaluate_unary(node, scope);
    case NodeKind::kBinary:
      return evaluate_binary(node, scope);
    case NodeKind::kComparison:
      return evaluate_comparison(node, scope);
    case NodeKind::kConditional: {
      const Node& chosen = node.children[evaluate(node.children[1], scope).is_true() ? 0 : 2];
      return chosen.is(NodeKind::kEmpty) ? Value::undefined() : evaluate(chosen, scope);
    }
    default:
      return node.value;
  }
}

Value Evaluator::look_up(const Node& variable, const Scope& scope) {
  for (const Scope* outer = &scope; outer != nullptr; outer = outer->parent) {
    budget_.step(outer->variables.size() / 8);
    for (const auto& [name, value] : outer->variables) {
      if (name == variable.name) return value;
    }
  }
  if (const Value* global = find_entry(budget_, globals_, variable.value)) return *global;
  if (find_function(variable.name)) return Value::function(variable.value);
  return Value::undefined(variable.value, Kind::kAbsent);
}

Value Evaluator::evaluate_sequence(const Node& node, const Scope& scope) {
  List items(budget_);
  items.reserve(node.children.size());
  for (const Node& child : node.children) items.push_back(evaluate(child, scope));
  return Value::list(std::move(items), node.is(NodeKind::kTuple) ? Kind::kTuple : Kind::kList);
}

Value Evaluator::evaluate_dict(const Node& node, const Scope& scope) {
  Dict entries(budget_);
  for (size_t index = 0; index < node.children.size(); index += 2) {
    const Value key = evaluate(node.children[index], scope);
    set_entry(budget_, entries, key, evaluate(node.children[index + 1], scope));
  }
  return Value::dict(std::move(entries));
}

Value Evaluator::evaluate_access(const Node& node, const Scope& scope) {
  const Value object = evaluate(node.children[0], scope);
  if (node.is(NodeKind::kAttribute)) return get_attribute(budget_, object, node.value);
  const Value key = evaluate(node.children[1], scope);
  if (node.is(NodeKind::kItem)) return get_item(budget_, object, key);
  const Value stop = evaluate(node.children[2], scope);
  return get_slice(budget_, object, key, stop, evaluate(node.children[3], scope));
}

Value Evaluator::evaluate_unary(const Node& node, const Scope& scope) {
  Value operand = evaluate(node.children[0], scope);
  if (node.is(NodeKind::kNot)) return Value::boolean(!operand.is_true());
  if (node.name == "-") return negate(operand);
  if (!operand.is_number()) operand.fail_expected("a number");
  return operand;
}

Value Evaluator::evaluate_binary(const Node& node, const Scope& scope) {
  const std::string_view symbol = node.name;
  Value left = evaluate(node.children[0], scope);
  if (symbol == "and" || symbol == "or") {
    if (left.is_true() == (symbol == "or")) return left;
    return evaluate(node.children[1], scope);
  }
  return calculate(budget_, symbol, left, evaluate(node.children[1], scope));
}

Value Evaluator::evaluate_comparison(const Node& node, const Scope& scope) {
  Value left = evaluate(node.children[0], scope);
  for (const Node& operand : std::span(node.children).subspan(1)) {
    Value right = evaluate(operand.children[0], scope);
    if (!compare(budget_, operand.name, left, right)) return Value::boolean(false);
    left = std::move(right);
  }
  return Value::boolean(true);
}

Call Evaluator::evaluate_arguments(const Node& node, const Scope& scope) {
  Call call(budget_, node.name);
  for (const Node& argument : std::span(node.children).subspan(1)) {
    if (argument.is(NodeKind::kKeyword)) {
      set_entry(budget_, call.keywords, argument.value, evaluate(argument.children[0], scope));
    } else if (!argument.is(NodeKind::kSpread)) {
      call.positional.push_back(evaluate(argument, scope));
    } else if (const Value spread = evaluate(argument.children[0], scope); argument.name == "**") {
      for (const auto& [key, value] : spread.entries()) {
        set_entry(budget_, call.keywords, key, value);
      }
    } else {
      const Value list = to_list(budget_, spread);
      for (const Value& item : list.items()) call.positional.push_back(item);
    }
  }
  line_ = node.line;
  return call;
}

Value Evaluator::apply(const Node& filter_or_test, const Value& input, const Scope& scope) {
  const Call call = evaluate_arguments(filter_or_test, scope);
  if (filter_or_test.is(NodeKind::kTest)) return Value::boolean(apply_test(input, call));
  return apply_filter(input, call);
}

Value Evaluator::apply_to_block(const Node& filters, const Node& block, const Scope& scope) {
  const Visit visit(*this, filters);
  if (filters.is(NodeKind::kEmpty)) return capture(block, scope);
  return apply(filters, apply_to_block(filters.children[0], block, scope), scope);
}

Value Evaluator::evaluate_call(const Node& node, const Scope& scope, const Entry* caller) {
  const Value callee = evaluate(node.children[0], scope);
  Call call = evaluate_arguments(node, scope);
  if (caller) call.keywords.push_back(*caller);
  if (callee.is(Kind::kMacro)) return call_macro(callee.as_macro(), call);
  if (callee.is(Kind::kFunction)) {
    call.name = callee.function_name();
    return find_function(call.name)->apply(call);
  }
  if (callee.is(Kind::kMethod)) {
    const Value& self = callee.items()[0];
    call.name = callee.items()[1].view();
    return find_method(self.kind(), call.name)->apply(self, call);
  }
  if (!callee.is(Kind::kLoop) || callee.as_loop().statement.name != "recursive") {
    callee.fail_expected("a macro, a function or a recursive loop to call");
  }
  const Loop& loop = callee.as_loop();
  call.name = "loop";
  Text out(budget_);
  execute_for(loop.statement, call.only_argument(), loop.depth + 1, loop.outer_scope, out);
  return Value(std::move(out));
}

Value Evaluator::call_macro(const Macro& macro, const Call& call) {
  const Visit visit(*this, Node());
  Scope scope(budget_, macro.scope);
  bind_parameters(*macro.definition, call, scope);
  return capture(macro.definition->children.back(), scope);
}

void Evaluator::bind_parameters(const Node& macro, const Call& call, Scope& scope) {
  const auto parameters = std::span(macro.children).first(macro.children.size() - 1);
  List extra_positional(budget_);
  for (size_t index = 0; index < call.positional.size(); ++index) {
    if (index < parameters.size()) {
      set_variable(scope, parameters[index].name, call.positional[index]);
    } else {
      extra_positional.push_back(call.positional[index]);
    }
  }
  const auto unfilled = parameters.subspan(std::min(parameters.size(), call.positional.size()));
  for (const Node& parameter : unfilled) {
    const Value* given = find_entry(budget_, call.keywords, parameter.value);
    const Value value = given ? *given : evaluate(parameter.children[0], scope);
    set_variable(
        scope, parameter.name,
        value.is(Kind::kAbsent) ? Value::undefined(parameter.value, Kind::kAbsent) : value);
  }
  Dict extra_keywords(budget_);
  for (const Entry& keyword : call.keywords) {
    if (keyword.key.view() == "caller") set_variable(scope, "caller", keyword.value);
    bool is_known = keyword.key.view() == "caller";
    for (const Node& parameter : unfilled) is_known |= parameter.name == keyword.key.view();
    if (!is_known) extra_keywords.push_back(keyword);
  }
  if (macro.value.is_true()) {
    set_variable(scope, "varargs", Value::list(std::move(extra_positional), Kind::kTuple));
    set_variable(scope, "kwargs", Value::dict(std::move(extra_keywords)));
  } else if (!extra_positional.empty()) {
    fail_input("macro '{}' takes at most {} arguments", macro.name, parameters.size());
  } else if (!extra_keywords.empty()) {
    fail_input("macro '{}' got an unexpected argument '{}'", macro.name,
               excerpt(extra_keywords[0].key.view()));
  }
}

}  // namespace plimsoll::jinja
