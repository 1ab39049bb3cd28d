#include "text/jinja/parser.h"

#include <utility>

#include "base/error.h"
#include "text/jinja/expression_parser.h"
#include "text/jinja/unicode.h"

namespace plimsoll::jinja {
namespace {

class Parser : ExpressionParser {
 public:
  Parser(std::string_view source, Budget& literals)
      : ExpressionParser(tokenize(source), literals) {}

  Node parse_template() {
    Node block = make(NodeKind::kBlock);
    while (peek().kind != TokenKind::kEnd) add(block, parse_statement());
    return block;
  }

 private:
  void expect_tag_end() { expect(TokenKind::kTagEnd, "'%}'"); }
  const std::string& expect_name() { return expect(TokenKind::kName, "a name").text; }

  // Reads from the end of one tag up to the name of the next one in `ends`.
  Node parse_block(std::initializer_list<std::string_view> ends) {
    const Nesting nesting(*this);
    accept(":");
    expect_tag_end();
    Node block = make(NodeKind::kBlock);
    while (peek().kind != TokenKind::kEnd) {
      for (const std::string_view end : ends) {
        if (peek().kind != TokenKind::kTagBegin || !sees(end, 1)) continue;
        next();
        return block;
      }
      add(block, parse_statement());
    }
    fail_syntax(block.line, fmt::format("this tag has no '{}'", *ends.begin()));
  }

  Node parse_block_through(std::string_view end) {
    Node block = parse_block({end});
    next();
    return block;
  }

  // A block whose text becomes a value, so that `break` cannot leave it.
  Node parse_captured_block(std::string_view end) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    Node block = parse_block_through(end);
    in_loop_ = was_in_loop;
    return block;
  }

  Node parse_statement() {
    const Token& token = next();
    if (token.kind == TokenKind::kTagBegin) {
      Node node = parse_tag();
      expect_tag_end();
      return node;
    }
    Node node = make(NodeKind::kPrint);
    if (token.kind == TokenKind::kText) {
      Node text = make(NodeKind::kLiteral);
      text.value = Value::string(literals_, token.text);
      add(node, std::move(text));
    } else {
      add(node, parse_tuple());
      expect(TokenKind::kPrintEnd, "'}}'");
    }
    return node;
  }

  Node parse_tag() {
    const Token& tag = expect(TokenKind::kName, "a tag");
    if (tag.text == "if") return parse_if();
    if (tag.text == "for") return parse_for();
    if (tag.text == "set") return parse_set();
    if (tag.text == "macro") return parse_macro();
    if (tag.text == "call") return parse_call_block();
    if (tag.text == "filter") return parse_filter_block();
    if (tag.text == "with") return parse_with();
    if (tag.text == "print") return wrap(NodeKind::kPrint, "", parse_expression());
    // It marks the assistant's tokens for training, and has no effect on the text.
    if (tag.text == "generation") {
      return wrap(NodeKind::kWith, "", parse_captured_block("endgeneration"));
    }
    if (tag.text == "break" || tag.text == "continue") {
      if (!in_loop_) fail_syntax(tag.line, fmt::format("'{}' is outside a loop", tag.text));
      return make(tag.text == "break" ? NodeKind::kBreak : NodeKind::kContinue);
    }
    fail_syntax(tag.line, fmt::format("unknown or misplaced tag '{}'", excerpt(tag.text)));
  }

  Node parse_if() {
    Node node = make(NodeKind::kIf);
    do {
      add(node, parse_tuple(false));
      add(node, parse_block({"endif", "elif", "else"}));
    } while (accept("elif"));
    if (accept("else")) add(node, parse_block({"endif"}));
    next();
    return node;
  }

  Node parse_for() {
    Node node = make(NodeKind::kFor);
    add(node, parse_targets());
    expect("in");
    add(node, parse_tuple(false));
    add(node, accept("if") ? parse_expression() : Node());
    if (accept("recursive")) node.name = "recursive";
    const bool was_in_loop = std::exchange(in_loop_, true);
    add(node, parse_block({"endfor", "else"}));
    in_loop_ = was_in_loop;
    add(node, accept("else") ? parse_block({"endfor"}) : make(NodeKind::kBlock));
    next();
    return node;
  }

  Node parse_target() {
    if (accept("(")) {
      Node targets = parse_targets();
      expect(")");
      return targets;
    }
    Node variable = make(NodeKind::kVariable, expect_name());
    if (!accept(".")) return variable;
    return wrap(NodeKind::kAttribute, expect_name(), std::move(variable));
  }

  Node parse_targets() {
    const Nesting nesting(*this);
    Node first = parse_target();
    if (!sees(",")) return first;
    Node tuple = wrap(NodeKind::kTuple, "", std::move(first));
    while (accept(",") && !sees(")") && !sees("in") && !sees("=")) add(tuple, parse_target());
    return tuple;
  }

  Node parse_further_filters(Node filters) {
    while (accept("|")) filters = parse_filter(std::move(filters));
    return filters;
  }

  Node parse_set() {
    Node node = wrap(NodeKind::kSet, "", parse_targets());
    if (accept("=")) {
      add(node, parse_tuple());
      return node;
    }
    node.kind = NodeKind::kSetBlock;
    add(node, parse_further_filters(Node()));
    add(node, parse_captured_block("endset"));
    return node;
  }

  Node parse_filter_block() {
    Node node = wrap(NodeKind::kFilterBlock, "", parse_further_filters(parse_filter(Node())));
    add(node, parse_captured_block("endfilter"));
    return node;
  }

  Node parse_with() {
    Node node = make(NodeKind::kWith);
    while (peek().kind != TokenKind::kTagEnd) {
      if (!node.children.empty()) expect(",");
      Node binding = wrap(NodeKind::kSet, "", parse_targets());
      expect("=");
      add(binding, parse_expression());
      add(node, std::move(binding));
    }
    add(node, parse_block_through("endwith"));
    return node;
  }

  void parse_parameters(Node& macro) {
    while (has_next_item(")", macro.children.empty())) {
      Node parameter = make(NodeKind::kKeyword, expect_name());
      add(parameter, accept("=") ? parse_expression() : Node());
      add(macro, std::move(parameter));
    }
  }

  void parse_macro_body(Node& macro, std::string_view end) {
    const size_t start = position();
    add(macro, parse_captured_block(end));
    macro.value =
        Value::boolean(has_name_since(start, "varargs") || has_name_since(start, "kwargs"));
  }

  Node parse_macro() {
    Node macro = make(NodeKind::kMacro, expect_name());
    expect("(");
    parse_parameters(macro);
    parse_macro_body(macro, "endmacro");
    return macro;
  }

  Node parse_call_block() {
    Node caller = make(NodeKind::kMacro, "caller");
    if (accept("(")) parse_parameters(caller);
    Node node = wrap(NodeKind::kCallBlock, "caller", parse_expression());
    if (!node.children[0].is(NodeKind::kCall)) fail_expected("a call");
    parse_macro_body(caller, "endcall");
    add(node, std::move(caller));
    return node;
  }

  bool in_loop_ = false;
};

}  // namespace

Node parse(std::string_view source, Budget& literals) {
  return Parser(source, literals).parse_template();
}

}  // namespace plimsoll::jinja
