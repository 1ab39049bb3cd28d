#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "text/jinja/budget.h"
#include "text/jinja/text.h"

namespace plimsoll::jinja {

enum class Kind : uint8_t {
  kAbsent,  // an argument that was not given
  kUndefined,
  kNone,
  kBool,
  kInt,
  kFloat,
  kString,
  kList,
  kTuple,
  kGenerator,  // what `select` and its like yield: a list that is true even when empty
  kDict,
  kNamespace,
  kFunction,
  kMethod,
  kMacro,
  kLoop,
};

class Value;
struct Entry;
struct Node;
struct Scope;
struct Loop;
using List = Vector<Value>;
using Dict = Vector<Entry>;

struct Macro {
  const Node* definition;
  const Scope* scope;
};

// A Python value; cheap to copy. Only namespaces change, and they hold only plain data. So values
// form no cycles, and no macro or loop outlives the stack frame that it points to.
class Value {
 public:
  static constexpr int kMaxDepth = 100;  // printing, comparing and destroying all recurse

  Value() = default;
  explicit Value(Text&& text);

  static Value undefined() { return Value(Kind::kUndefined); }
  // `owner` is the kind of value that lacks `name`; kAbsent for a variable.
  static Value undefined(const Value& name, Kind owner);
  static Value none() { return Value(Kind::kNone); }
  static Value boolean(bool value) { return Value(Kind::kBool, value ? 1 : 0); }
  static Value integer(int64_t value) { return Value(Kind::kInt, value); }
  static Value real(double value);
  static Value string(Budget& budget, std::string_view bytes, Origin origin = Origin::kTemplate);
  static Value list(List&& items, Kind kind = Kind::kList);
  static Value pair(Budget& budget, const Value& first, const Value& second);
  static Value dict(Dict&& entries, Kind kind = Kind::kDict);  // the keys are distinct
  static Value function(const Value& name);
  static Value method(Budget& budget, const Value& self, const Value& name);
  static Value macro(Budget& budget, Macro macro);
  static Value loop(Loop& loop);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_given() const { return kind_ != Kind::kAbsent && kind_ != Kind::kNone; }
  bool is_integral() const { return kind_ == Kind::kBool || kind_ == Kind::kInt; }
  bool is_number() const { return is_integral() || kind_ == Kind::kFloat; }
  bool has_items() const { return kind_ >= Kind::kList && kind_ <= Kind::kGenerator; }
  bool is_true() const;

  // Each throws if the value is of another kind.
  int64_t as_int() const;
  double as_float() const;
  const Text& text() const;
  std::string_view view() const { return text().view(); }
  const List& items() const;    // of a method: its object and its name
  const Dict& entries() const;  // of a dict or a namespace

  int64_t int_or(int64_t fallback) const { return is_given() ? as_int() : fallback; }
  std::string_view function_name() const { return object<Text>().view(); }
  const Macro& as_macro() const { return object<Macro>(); }
  Loop& as_loop() const { return object<Loop>(); }
  Dict& namespace_entries() const { return object<Dict>(); }

  void require_defined() const;
  // Throws unless the value may be stored where it could outlive its scope.
  void require_plain() const;
  [[noreturn]] void fail_expected(std::string_view expected) const;

 private:
  explicit Value(Kind kind, int64_t bits = 0) : kind_(kind), bits_(bits) {}

  template <typename T>
  T& object() const {
    return *static_cast<T*>(object_.get());
  }
  void enclose(const Value& part);

  Kind kind_ = Kind::kAbsent;
  bool plain_ = true;
  uint8_t depth_ = 0;
  int64_t bits_ = 0;
  std::shared_ptr<void> object_;
};

struct Entry {
  Value key;
  Value value;
};

// Python's name for the type.
std::string_view type_name(Kind kind);

}  // namespace plimsoll::jinja
