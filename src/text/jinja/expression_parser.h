#pragma once

#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace plimsoll::jinja {

// A cursor over the tokens, and the grammar of expressions.
class ExpressionParser {
 protected:
  // Bounds the parser's recursion for as long as it lives.
  class Nesting {
   public:
    explicit Nesting(ExpressionParser& parser);
    ~Nesting() { --depth_; }

   private:
    int& depth_;
  };

  ExpressionParser(std::vector<Token> tokens, Budget& literals)
      : literals_(literals), tokens_(std::move(tokens)) {}

  const Token& peek(size_t ahead = 0) const;
  const Token& next();
  size_t position() const { return at_; }
  bool has_name_since(size_t start, std::string_view name) const;
  // `word` is a name or a symbol.
  bool sees(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  const Token& expect(TokenKind kind, std::string_view description);
  // Takes the comma after an item, if any came before; false once it has taken `closing`.
  bool has_next_item(std::string_view closing, bool is_first);
  [[noreturn]] void fail_expected(std::string_view description) const;

  Node make(NodeKind kind, std::string_view name = {}) const;
  Node wrap(NodeKind kind, std::string_view name, Node&& child) const;
  static void add(Node& parent, Node&& child);

  Node parse_expression();
  // An expression, or several with commas between them.
  Node parse_tuple(bool allows_conditional = true);
  Node parse_filter(Node&& input);

  Budget& literals_;

 private:
  Node parse_binary(size_t level);
  Node parse_not();
  Node parse_comparison();
  Node parse_unary(bool takes_filters);
  Node parse_primary();
  Node parse_literal();
  Node parse_brackets();
  Node parse_postfix(Node&& object);
  Node parse_subscript(Node&& object);
  Node parse_test(Node&& input);
  void parse_arguments(Node& call);

  std::vector<Token> tokens_;
  size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace plimsoll::jinja
