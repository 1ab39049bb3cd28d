#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/printing.h"

namespace plimsoll::jinja {

Evaluator::Flow Evaluator::execute(const Node& node, Scope& scope, Text& out) {
  const Visit visit(*this, node);
  switch (node.kind) {
    case NodeKind::kBlock:
      for (const Node& statement : node.children) {
        if (const Flow flow = execute(statement, scope, out); flow != Flow::kNext) return flow;
      }
      return Flow::kNext;
    case NodeKind::kIf:
      return execute_if(node, scope, out);
    case NodeKind::kFor:
      return execute_for(node, evaluate(node.children[1], scope), 0, scope, out);
    case NodeKind::kWith:
      return execute_with(node, scope, out);
    case NodeKind::kBreak:
      return Flow::kBreak;
    case NodeKind::kContinue:
      return Flow::kContinue;
    default:
      execute_simple(node, scope, out);
      return Flow::kNext;
  }
}

void Evaluator::execute_simple(const Node& node, Scope& scope, Text& out) {
  const std::vector<Node>& parts = node.children;
  switch (node.kind) {
    case NodeKind::kSet:
      return assign(parts[0], evaluate(parts[1], scope), scope);
    case NodeKind::kSetBlock:
      return assign(parts[0], apply_to_block(parts[1], parts[2], scope), scope);
    case NodeKind::kFilterBlock:
      return print(apply_to_block(parts[0], parts[1], scope), out);
    case NodeKind::kMacro:
      return set_variable(scope, node.name, Value::macro(budget_, {&node, &scope}));
    case NodeKind::kCallBlock: {
      const Entry caller{node.value, Value::macro(budget_, {&parts[1], &scope})};
      return print(evaluate_call(parts[0], scope, &caller), out);
    }
    default:
      return print(evaluate(parts[0], scope), out);
  }
}

Evaluator::Flow Evaluator::execute_if(const Node& node, Scope& scope, Text& out) {
  size_t index = 0;
  for (; index + 1 < node.children.size(); index += 2) {
    if (evaluate(node.children[index], scope).is_true()) {
      return execute(node.children[index + 1], scope, out);
    }
  }
  return index < node.children.size() ? execute(node.children[index], scope, out) : Flow::kNext;
}

Evaluator::Flow Evaluator::execute_with(const Node& node, const Scope& scope, Text& out) {
  Scope inner(budget_, &scope);
  for (const Node& binding : std::span(node.children).first(node.children.size() - 1)) {
    assign(binding.children[0], evaluate(binding.children[1], scope), inner);
  }
  return execute(node.children.back(), inner, out);
}

Value Evaluator::select_loop_items(const Node& node, const Value& iterable, const Scope& scope) {
  Value all = to_list(budget_, iterable);
  const Node& condition = node.children[2];
  if (condition.is(NodeKind::kEmpty)) return all;
  List selected(budget_);
  Scope inner(budget_, &scope);
  for (const Value& item : all.items()) {
    assign(node.children[0], item, inner);
    if (evaluate(condition, inner).is_true()) selected.push_back(item);
  }
  return Value::list(std::move(selected));
}

Evaluator::Flow Evaluator::execute_for(const Node& node, const Value& iterable, int64_t depth,
                                       const Scope& scope, Text& out) {
  const Visit visit(*this, node);
  const Value selected = select_loop_items(node, iterable, scope);
  Loop loop{selected.items(), node, scope, depth};
  Scope inner(budget_, &scope);
  // Jinja runs the else block unless some pass reached the end of the body.
  bool finished_a_pass = false;
  for (; loop.index < loop.items.size(); ++loop.index) {
    set_variable(inner, "loop", Value::loop(loop));
    assign(node.children[0], loop.items[loop.index], inner);
    const Flow flow = execute(node.children[3], inner, out);
    inner.variables.clear();
    if (flow == Flow::kBreak) break;
    finished_a_pass |= flow == Flow::kNext;
  }
  return finished_a_pass ? Flow::kNext : execute(node.children[4], inner, out);
}

Value Evaluator::capture(const Node& block, const Scope& scope) {
  Scope inner(budget_, &scope);
  Text out(budget_);
  execute(block, inner, out);
  return Value(std::move(out));
}

void Evaluator::assign(const Node& target, const Value& value, Scope& scope) {
  if (target.is(NodeKind::kVariable)) return set_variable(scope, target.name, value);
  if (target.is(NodeKind::kAttribute)) {
    const Value object = look_up(target.children[0], scope);
    if (!object.is(Kind::kNamespace)) object.fail_expected("a namespace to set an attribute of");
    value.require_plain();
    return set_entry(budget_, object.namespace_entries(), target.value, value);
  }
  const Value list = to_list(budget_, value);
  if (list.items().size() != target.children.size()) {
    fail_input("cannot unpack {} values into {} names", list.items().size(),
               target.children.size());
  }
  for (size_t index = 0; index < target.children.size(); ++index) {
    assign(target.children[index], list.items()[index], scope);
  }
}

void Evaluator::set_variable(Scope& scope, std::string_view name, const Value& value) {
  budget_.step(1 + scope.variables.size() / 8);
  for (Scope::Variable& variable : scope.variables) {
    if (variable.name == name) {
      variable.value = value;
      return;
    }
  }
  scope.variables.push_back({name, value});
}

}  // namespace plimsoll::jinja
