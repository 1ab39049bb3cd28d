// Methods of dicts, lists and loops. As in Jinja's immutable sandbox, none changes its object.

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

namespace plimsoll::jinja {
namespace {

Value copy(const Value& self, const Call& call) {
  call.expect_no_arguments();
  return self;
}

Value dict_get(const Value& self, const Call& call) {
  const auto [key, fallback] = call.bind({"key", "default"}, 1);
  if (const Value* value = find_entry(call.budget, self.entries(), key)) return *value;
  return fallback.is_given() ? fallback : Value::none();
}

Value dict_items(const Value& self, const Call& call) {
  call.expect_no_arguments();
  return Value::list(to_pairs(call.budget, self));
}

Value dict_keys(const Value& self, const Call& call) {
  call.expect_no_arguments();
  return to_list(call.budget, self);
}

Value dict_values(const Value& self, const Call& call) {
  call.expect_no_arguments();
  List values(call.budget);
  for (const Entry& entry : self.entries()) values.push_back(entry.value);
  return Value::list(std::move(values));
}

Value list_count(const Value& self, const Call& call) {
  const Value wanted = call.only_argument();
  int64_t count = 0;
  for (const Value& item : self.items()) count += equal(call.budget, item, wanted) ? 1 : 0;
  return Value::integer(count);
}

Value list_index(const Value& self, const Call& call) {
  const Value wanted = call.only_argument();
  for (const Value& item : self.items()) {
    if (equal(call.budget, item, wanted)) return Value::integer(&item - self.items().data());
  }
  fail_input("'index' did not find the value in the list");
}

Value loop_cycle(const Value& self, const Call& call) {
  if (call.positional.empty()) fail_input("'cycle' needs values to cycle through");
  return call.positional[self.as_loop().index % call.positional.size()];
}

Value loop_changed(const Value& self, const Call& call) {
  const Value current = Value::list(List(call.positional));
  current.require_plain();
  const bool changed = !equal(call.budget, current, self.as_loop().last_changed);
  self.as_loop().last_changed = current;
  return Value::boolean(changed);
}

constexpr Builtin kDictMethods[] = {
    {"get", dict_get},       {"items", dict_items}, {"keys", dict_keys},
    {"values", dict_values}, {"copy", copy},
};
constexpr Builtin kListMethods[] = {{"count", list_count}, {"index", list_index}, {"copy", copy}};
constexpr Builtin kLoopMethods[] = {{"cycle", loop_cycle}, {"changed", loop_changed}};

}  // namespace

const Builtin* find_method(Kind kind, std::string_view name) {
  if (kind == Kind::kDict) return find_named<Builtin>(kDictMethods, name);
  if (kind == Kind::kString) return find_string_method(name);
  if (kind == Kind::kList || kind == Kind::kTuple) return find_named<Builtin>(kListMethods, name);
  return kind == Kind::kLoop ? find_named<Builtin>(kLoopMethods, name) : nullptr;
}

}  // namespace plimsoll::jinja
