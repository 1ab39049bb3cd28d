#include "text/jinja/value.h"

#include <array>
#include <bit>

#include "base/error.h"
#include "text/jinja/unicode.h"

namespace plimsoll::jinja {
namespace {

template <typename T>
std::shared_ptr<void> share(Budget& budget, T object) {
  return std::allocate_shared<T>(Metered<T>(budget), std::move(object));
}

}  // namespace

Value::Value(Text&& text) : kind_(Kind::kString) {
  Budget& budget = text.budget();
  object_ = share(budget, std::move(text));
}

Value Value::undefined(const Value& name, Kind owner) {
  Value value(Kind::kUndefined, static_cast<int64_t>(owner));
  if (name.is(Kind::kString)) value.object_ = name.object_;
  return value;
}

Value Value::real(double value) {
  return Value(Kind::kFloat, std::bit_cast<int64_t>(value));
}

Value Value::string(Budget& budget, std::string_view bytes, Origin origin) {
  Text text(budget);
  text.append(bytes, origin);
  return Value(std::move(text));
}

void Value::enclose(const Value& part) {
  if (part.depth_ >= kMaxDepth) fail_input("a value nests more than {} levels deep", kMaxDepth);
  if (part.depth_ >= depth_) depth_ = part.depth_ + 1;
  plain_ = plain_ && part.plain_;
}

Value Value::list(List&& items, Kind kind) {
  Budget& budget = *items.get_allocator().budget;
  budget.step(items.size() / 2);
  Value value(kind);
  for (const Value& item : items) value.enclose(item);
  value.object_ = share(budget, std::move(items));
  return value;
}

Value Value::pair(Budget& budget, const Value& first, const Value& second) {
  return list(List({first, second}, budget), Kind::kTuple);
}

Value Value::dict(Dict&& entries, Kind kind) {
  Budget& budget = *entries.get_allocator().budget;
  budget.step(entries.size());
  Value value(kind);
  for (const Entry& entry : entries) {
    value.enclose(entry.key);
    value.enclose(entry.value);
  }
  if (kind == Kind::kNamespace) {
    value.require_plain();
    value.plain_ = false;
  }
  value.object_ = share(budget, std::move(entries));
  return value;
}

Value Value::function(const Value& name) {
  Value value(Kind::kFunction);
  value.object_ = name.object_;
  return value;
}

Value Value::method(Budget& budget, const Value& self, const Value& name) {
  return list(List({self, name}, budget), Kind::kMethod);
}

Value Value::macro(Budget& budget, Macro macro) {
  Value value(Kind::kMacro);
  value.plain_ = false;
  value.object_ = share(budget, macro);
  return value;
}

Value Value::loop(Loop& loop) {
  Value value(Kind::kLoop);
  value.plain_ = false;
  value.object_ = std::shared_ptr<void>(std::shared_ptr<void>(), &loop);  // owns nothing
  return value;
}

bool Value::is_true() const {
  if (kind_ <= Kind::kNone) return false;
  if (is_number()) return as_float() != 0;
  if (is(Kind::kString)) return text().size() > 0;
  if (is(Kind::kList) || is(Kind::kTuple)) return !items().empty();
  return !is(Kind::kDict) || !entries().empty();
}

int64_t Value::as_int() const {
  if (!is_integral()) fail_expected("an integer");
  return bits_;
}

double Value::as_float() const {
  if (!is_number()) fail_expected("a number");
  return is_integral() ? static_cast<double>(bits_) : std::bit_cast<double>(bits_);
}

const Text& Value::text() const {
  if (!is(Kind::kString)) fail_expected("a string");
  return object<Text>();
}

const List& Value::items() const {
  if (!has_items() && !is(Kind::kMethod)) fail_expected("a list");
  return object<List>();
}

const Dict& Value::entries() const {
  if (!is(Kind::kDict) && !is(Kind::kNamespace)) fail_expected("a mapping");
  return object<Dict>();
}

void Value::require_defined() const {
  if (!is(Kind::kUndefined)) return;
  const auto owner = static_cast<Kind>(bits_);
  if (!object_) {
    if (owner == Kind::kAbsent) fail_input("a value is undefined");
    fail_input("the {} has no such element", type_name(owner));
  }
  const std::string name = excerpt(object<Text>().view());
  if (owner == Kind::kAbsent) fail_input("'{}' is undefined", name);
  fail_input("'{}' object has no attribute or method '{}'", type_name(owner), name);
}

void Value::require_plain() const {
  if (!plain_) fail_input("a namespace, macro or loop cannot be stored here; store plain data");
}

void Value::fail_expected(std::string_view expected) const {
  require_defined();
  fail_input("expected {}, but got a value of type '{}'", expected, type_name(kind_));
}

std::string_view type_name(Kind kind) {
  static constexpr std::array<std::string_view, 16> kNames = {
      "missing", "Undefined", "NoneType", "bool",      "int",      "float",  "str",   "list",
      "tuple",   "generator", "dict",     "Namespace", "function", "method", "Macro", "loop"};
  return kNames.at(static_cast<size_t>(kind));
}

}  // namespace plimsoll::jinja
