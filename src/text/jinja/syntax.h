#pragma once

#include <string>
#include <vector>

#include "text/jinja/value.h"

namespace plimsoll::jinja {

// Each comment lists the node's children. kEmpty stands in for a part that was left out.
enum class NodeKind {
  kEmpty,

  kLiteral,      // none; `value`
  kVariable,     // none; `name`
  kList,         // items
  kTuple,        // items
  kDict,         // key, value, key, value, ...
  kAttribute,    // object; `name`
  kItem,         // object, key
  kSlice,        // object, start, stop, step
  kCall,         // callee, arguments
  kFilter,       // input (kEmpty for a block's text), arguments; `name`
  kTest,         // input, arguments; `name`
  kKeyword,      // an argument's value or a parameter's default; `name`
  kSpread,       // an argument that `name`, * or **, unpacks
  kNot,          // operand
  kSign,         // operand; `name` is + or -
  kBinary,       // left, right; `name` is the operator, which may be "and" or "or"
  kComparison,   // first operand, a kOperand for each further one
  kOperand,      // operand; `name` compares it to the one before
  kConditional,  // value, condition, alternative

  kBlock,        // statements
  kPrint,        // expression
  kIf,           // condition, block, condition, block, ..., perhaps an else block
  kFor,          // target, iterable, condition, block, else block; `name` may be "recursive"
  kBreak,        // none
  kContinue,     // none
  kSet,          // target, expression
  kSetBlock,     // target, filters, block
  kFilterBlock,  // filters, block
  kWith,         // a kSet for each variable, block
  kMacro,        // a kKeyword for each parameter, block; `name`; `value` is whether it takes more
  kCallBlock,    // a kCall, the kMacro that it gets as `caller`
};

struct Node {
  NodeKind kind = NodeKind::kEmpty;
  int line = 0;
  int height = 1;
  std::string name;
  Value value;  // unless stated above, `name` as a string
  std::vector<Node> children;

  bool is(NodeKind other) const { return kind == other; }
};

}  // namespace plimsoll::jinja
