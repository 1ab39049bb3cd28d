#pragma once

#include "text/jinja/call.h"
#include "text/jinja/syntax.h"

namespace plimsoll::jinja {

// The variables of the template, of one pass through a loop, or of one call to a macro.
struct Scope {
  struct Variable {
    std::string_view name;
    Value value;
  };

  Scope(Budget& budget, const Scope* outer) : parent(outer), variables(budget) {}

  const Scope* parent;
  Vector<Variable> variables;
};

// One rendering. Expressions are in evaluator.cc, and statements in statements.cc.
class Evaluator {
 public:
  Evaluator(Budget& budget, const Dict& globals) : budget_(budget), globals_(globals) {}

  // Errors name the line.
  Text run(const Node& root);

 private:
  enum class Flow { kNext, kBreak, kContinue };

  // Counts a step and a level of recursion, and keeps track of the line.
  class Visit {
   public:
    Visit(Evaluator& evaluator, const Node& node);
    ~Visit() { --depth_; }

   private:
    int& depth_;
  };

  Value evaluate(const Node& node, const Scope& scope);
  Value look_up(const Node& variable, const Scope& scope);
  Value evaluate_sequence(const Node& node, const Scope& scope);
  Value evaluate_dict(const Node& node, const Scope& scope);
  Value evaluate_access(const Node& node, const Scope& scope);
  Value evaluate_unary(const Node& node, const Scope& scope);
  Value evaluate_binary(const Node& node, const Scope& scope);
  Value evaluate_comparison(const Node& node, const Scope& scope);
  Value evaluate_call(const Node& node, const Scope& scope, const Entry* caller = nullptr);
  Value apply(const Node& filter_or_test, const Value& input, const Scope& scope);
  Value apply_to_block(const Node& filters, const Node& block, const Scope& scope);
  Call evaluate_arguments(const Node& node, const Scope& scope);
  Value call_macro(const Macro& macro, const Call& call);
  void bind_parameters(const Node& macro, const Call& call, Scope& scope);

  Flow execute(const Node& node, Scope& scope, Text& out);
  Flow execute_if(const Node& node, Scope& scope, Text& out);
  Flow execute_with(const Node& node, const Scope& scope, Text& out);
  Flow execute_for(const Node& node, const Value& iterable, int64_t depth, const Scope& scope,
                   Text& out);
  void execute_simple(const Node& node, Scope& scope, Text& out);
  Value select_loop_items(const Node& node, const Value& iterable, const Scope& scope);
  Value capture(const Node& block, const Scope& scope);
  void assign(const Node& target, const Value& value, Scope& scope);
  void set_variable(Scope& scope, std::string_view name, const Value& value);

  Budget& budget_;
  const Dict& globals_;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace plimsoll::jinja
