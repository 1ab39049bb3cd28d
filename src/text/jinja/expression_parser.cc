#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "text/jinja/unicode.h"

namespace plimsoll::jinja {
namespace {

constexpr int kMaxNesting = 100;
// Chains such as a + b + c deepen the tree without nesting, and destroying a tree recurses.
constexpr int kMaxTreeHeight = 500;

// Loosest first. `not` and comparisons bind between "and" and "+".
constexpr std::array<std::array<std::string_view, 4>, 6> kBinaryOperators = {
    {{"or"}, {"and"}, {"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};
constexpr size_t kAndLevel = 1;

Value number_value(const Token& token) {
  std::string_view digits = token.text;
  std::from_chars_result result{};
  Value value;
  if (token.kind == TokenKind::kFloat) {
    double number = 0;
    result = std::from_chars(digits.begin(), digits.end(), number);
    value = Value::real(number);
  } else {
    int base = 10;
    if (digits.size() > 2 && digits[1] > '9') {
      base = digits[1] == 'x' ? 16 : (digits[1] == 'o' ? 8 : 2);
      digits.remove_prefix(2);
    }
    int64_t number = 0;
    result = std::from_chars(digits.begin(), digits.end(), number, base);
    value = Value::integer(number);
  }
  if (result.ec != std::errc() || result.ptr != digits.end()) {
    fail_syntax(token.line, fmt::format("'{}' is not a 64-bit number", excerpt(token.text)));
  }
  return value;
}

}  // namespace

ExpressionParser::Nesting::Nesting(ExpressionParser& parser) : depth_(parser.depth_) {
  if (++depth_ > kMaxNesting) {
    fail_syntax(parser.peek().line, fmt::format("nested more than {} levels deep", kMaxNesting));
  }
}

const Token& ExpressionParser::peek(size_t ahead) const {
  return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::next() {
  const Token& token = peek();
  if (token.kind != TokenKind::kEnd) ++at_;
  return token;
}

bool ExpressionParser::has_name_since(size_t start, std::string_view name) const {
  for (size_t at = start; at < at_; ++at) {
    if (tokens_[at].kind == TokenKind::kName && tokens_[at].text == name) return true;
  }
  return false;
}

bool ExpressionParser::sees(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == TokenKind::kName || token.kind == TokenKind::kSymbol) && token.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!sees(word)) return false;
  next();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) fail_expected(fmt::format("'{}'", word));
}

const Token& ExpressionParser::expect(TokenKind kind, std::string_view description) {
  if (peek().kind != kind) fail_expected(description);
  return next();
}

bool ExpressionParser::has_next_item(std::string_view closing, bool is_first) {
  if (!is_first && !sees(closing) && !accept(",")) {
    fail_expected(fmt::format("',' or '{}'", closing));
  }
  return !accept(closing);
}

void ExpressionParser::fail_expected(std::string_view description) const {
  fail_syntax(peek().line,
              fmt::format("expected {}, but found '{}'", description, excerpt(peek().text)));
}

Node ExpressionParser::make(NodeKind kind, std::string_view name) const {
  Node node{.kind = kind, .line = tokens_[at_ > 0 ? at_ - 1 : 0].line, .name = std::string(name)};
  if (!name.empty()) node.value = Value::string(literals_, name);
  return node;
}

Node ExpressionParser::wrap(NodeKind kind, std::string_view name, Node&& child) const {
  Node node = make(kind, name);
  add(node, std::move(child));
  return node;
}

void ExpressionParser::add(Node& parent, Node&& child) {
  parent.height = std::max(parent.height, child.height + 1);
  if (parent.height > kMaxTreeHeight) {
    fail_syntax(parent.line, fmt::format("more than {} operations are chained", kMaxTreeHeight));
  }
  parent.children.push_back(std::move(child));
}

Node ExpressionParser::parse_tuple(bool allows_conditional) {
  const auto parse_item = [&] { return allows_conditional ? parse_expression() : parse_binary(0); };
  Node first = parse_item();
  if (!sees(",")) return first;
  Node tuple = wrap(NodeKind::kTuple, "", std::move(first));
  while (accept(",") && !sees(")") && peek().kind != TokenKind::kTagEnd &&
         peek().kind != TokenKind::kPrintEnd) {
    add(tuple, parse_item());
  }
  return tuple;
}

Node ExpressionParser::parse_expression() {
  const Nesting nesting(*this);
  Node node = parse_binary(0);
  while (accept("if")) {
    node = wrap(NodeKind::kConditional, "", std::move(node));
    add(node, parse_binary(0));
    add(node, accept("else") ? parse_expression() : Node());
  }
  return node;
}

Node ExpressionParser::parse_binary(size_t level) {
  if (level == kBinaryOperators.size()) return parse_unary(true);
  const auto parse_operand = [&] {
    return level == kAndLevel ? parse_not() : parse_binary(level + 1);
  };
  Node node = parse_operand();
  while (std::ranges::any_of(kBinaryOperators[level], [&](auto word) { return sees(word); })) {
    node = wrap(NodeKind::kBinary, next().text, std::move(node));
    add(node, parse_operand());
  }
  return node;
}

Node ExpressionParser::parse_not() {
  if (!accept("not")) return parse_comparison();
  const Nesting nesting(*this);
  return wrap(NodeKind::kNot, "", parse_not());
}

Node ExpressionParser::parse_comparison() {
  const auto accept_comparator = [&]() -> std::string_view {
    for (const std::string_view symbol : {"==", "!=", "<", "<=", ">", ">=", "in"}) {
      if (accept(symbol)) return symbol;
    }
    return sees("in", 1) && accept("not") && accept("in") ? "not in" : "";
  };
  Node node = parse_binary(kAndLevel + 1);
  std::string_view symbol = accept_comparator();
  if (!symbol.empty()) node = wrap(NodeKind::kComparison, "", std::move(node));
  for (; !symbol.empty(); symbol = accept_comparator()) {
    add(node, wrap(NodeKind::kOperand, symbol, parse_binary(kAndLevel + 1)));
  }
  return node;
}

Node ExpressionParser::parse_unary(bool takes_filters) {
  Node node;
  if (sees("-") || sees("+")) {
    const Nesting nesting(*this);
    node = make(NodeKind::kSign, next().text);
    add(node, parse_unary(false));
  } else {
    node = parse_postfix(parse_primary());
  }
  while (takes_filters && (sees("|") || sees("is"))) {
    node = next().text == "|" ? parse_filter(std::move(node)) : parse_test(std::move(node));
  }
  return node;
}

Node ExpressionParser::parse_primary() {
  if (peek().kind == TokenKind::kSymbol) return parse_brackets();
  if (peek().kind != TokenKind::kName) return parse_literal();
  const std::string& name = next().text;
  Node node = make(NodeKind::kLiteral);
  if (name == "true" || name == "True") node.value = Value::boolean(true);
  if (name == "false" || name == "False") node.value = Value::boolean(false);
  if (name == "none" || name == "None") node.value = Value::none();
  if (node.value.is(Kind::kAbsent)) return make(NodeKind::kVariable, name);
  return node;
}

Node ExpressionParser::parse_literal() {
  Node node = make(NodeKind::kLiteral);
  if (peek().kind == TokenKind::kInt || peek().kind == TokenKind::kFloat) {
    node.value = number_value(next());
    return node;
  }
  std::string text = expect(TokenKind::kString, "an expression").text;
  while (peek().kind == TokenKind::kString) text += next().text;
  node.value = Value::string(literals_, text);
  return node;
}

Node ExpressionParser::parse_brackets() {
  if (accept("(")) {
    Node node = sees(")") ? make(NodeKind::kTuple) : parse_tuple();
    expect(")");
    return node;
  }
  const bool is_dict = accept("{");
  if (!is_dict && !accept("[")) fail_expected("an expression");
  Node node = make(is_dict ? NodeKind::kDict : NodeKind::kList);
  while (has_next_item(is_dict ? "}" : "]", node.children.empty())) {
    add(node, parse_expression());
    if (!is_dict) continue;
    expect(":");
    add(node, parse_expression());
  }
  return node;
}

Node ExpressionParser::parse_postfix(Node&& object) {
  Node node = std::move(object);
  while (true) {
    if (accept("[")) {
      node = parse_subscript(std::move(node));
    } else if (accept("(")) {
      node = wrap(NodeKind::kCall, "", std::move(node));
      parse_arguments(node);
    } else if (!accept(".")) {
      return node;
    } else if (peek().kind == TokenKind::kInt) {
      node = wrap(NodeKind::kItem, "", std::move(node));
      add(node, parse_literal());
    } else {
      node = wrap(NodeKind::kAttribute, expect(TokenKind::kName, "a name").text, std::move(node));
    }
  }
}

Node ExpressionParser::parse_subscript(Node&& object) {
  const auto parse_bound = [&] { return sees(":") || sees("]") ? Node() : parse_expression(); };
  Node node = wrap(NodeKind::kItem, "", std::move(object));
  add(node, sees(":") ? Node() : parse_expression());
  if (accept(":")) {
    node.kind = NodeKind::kSlice;
    add(node, parse_bound());
    add(node, accept(":") ? parse_bound() : Node());
  }
  expect("]");
  return node;
}

Node ExpressionParser::parse_filter(Node&& input) {
  Node node = wrap(NodeKind::kFilter, expect(TokenKind::kName, "a filter").text, std::move(input));
  if (accept("(")) parse_arguments(node);
  return node;
}

Node ExpressionParser::parse_test(Node&& input) {
  const bool is_negated = accept("not");
  Node node = wrap(NodeKind::kTest, expect(TokenKind::kName, "a test").text, std::move(input));
  const bool sees_word_or_literal =
      peek().kind >= TokenKind::kName && peek().kind <= TokenKind::kFloat;
  if (accept("(")) {
    parse_arguments(node);
  } else if ((sees_word_or_literal || sees("[") || sees("{")) && !sees("else") && !sees("or") &&
             !sees("and") && !sees("if")) {
    add(node, parse_postfix(parse_primary()));
  }
  if (is_negated) return wrap(NodeKind::kNot, "", std::move(node));
  return node;
}

void ExpressionParser::parse_arguments(Node& call) {
  while (has_next_item(")", call.children.size() == 1)) {
    const bool is_keyword = peek().kind == TokenKind::kName && sees("=", 1);
    if (!is_keyword && !sees("*") && !sees("**")) {
      add(call, parse_expression());
      continue;
    }
    Node argument = make(is_keyword ? NodeKind::kKeyword : NodeKind::kSpread, next().text);
    if (is_keyword) next();
    add(argument, parse_expression());
    add(call, std::move(argument));
  }
}

}  // namespace plimsoll::jinja
