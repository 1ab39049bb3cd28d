// Filters that iterate over their input.

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace plimsoll::jinja {
namespace {

// Follows a path such as "function.name" or "items.0". Without a path, the item itself.
Value follow(Budget& budget, Value item, const Value& path, const Value& fallback = {}) {
  if (!path.is_given()) return item;
  const auto descend = [&](const Value& key) {
    item = get_item(budget, item, key);
    if (item.is(Kind::kUndefined) && fallback.is_given()) item = fallback;
  };
  if (!path.is(Kind::kString)) {
    descend(path);
    return item;
  }
  for (const Value& part : split(budget, path, Value::string(budget, "."), -1, Side::kLeft)) {
    int64_t index = 0;
    const auto [end, error] = std::from_chars(part.view().begin(), part.view().end(), index);
    descend(error == std::errc() && end == part.view().end() ? Value::integer(index) : part);
  }
  return item;
}

List follow_each(Budget& budget, const Value& iterable, const Value& path) {
  const Value list = to_list(budget, iterable);
  List results(budget);
  results.reserve(list.items().size());
  for (const Value& item : list.items()) results.push_back(follow(budget, item, path));
  return results;
}

// Each item with the key that it is ordered or compared by.
Dict with_keys(Budget& budget, const Value& iterable, const Value& path,
               const Value& case_sensitive) {
  const Value list = to_list(budget, iterable);
  Dict keyed(budget);
  for (const Value& item : list.items()) {
    Value key = follow(budget, item, path);
    if (key.is(Kind::kString) && !case_sensitive.is_true()) {
      key = change_case(budget, key.text(), Case::kLower);
    }
    keyed.push_back({key, item});
  }
  return keyed;
}

Value sorted_by_key(Budget& budget, const Dict& keyed, bool descending) {
  Vector<const Entry*> order(budget);
  for (const Entry& entry : keyed) order.push_back(&entry);
  // A heap sort needs no buffer, and stays in bounds even if the keys (NaN) have no order.
  std::partial_sort(order.begin(), order.end(), order.end(), [&](auto* left, auto* right) {
    if (equal(budget, left->key, right->key)) return left < right;
    return less(budget, left->key, right->key) != descending;
  });
  List items(budget);
  for (const Entry* entry : order) items.push_back(entry->value);
  return Value::list(std::move(items));
}

Value sort(const Value& self, const Call& call) {
  const auto [descending, case_sensitive, path] =
      call.bind({"reverse", "case_sensitive", "attribute"});
  return sorted_by_key(call.budget, with_keys(call.budget, self, path, case_sensitive),
                       descending.is_true());
}

Value sort_dict(const Value& self, const Call& call) {
  const auto [case_sensitive, by, descending] = call.bind({"case_sensitive", "by", "reverse"});
  const std::string_view field = by.is_given() ? by.view() : "key";
  if (field != "key" && field != "value") fail_input("'dictsort' sorts by 'key' or by 'value'");
  const Dict keyed = with_keys(call.budget, Value::list(to_pairs(call.budget, self)),
                               Value::integer(field == "key" ? 0 : 1), case_sensitive);
  return sorted_by_key(call.budget, keyed, descending.is_true());
}

Value unique(const Value& self, const Call& call) {
  const auto [case_sensitive, path] = call.bind({"case_sensitive", "attribute"});
  Dict seen(call.budget);
  List items(call.budget);
  for (const Entry& entry : with_keys(call.budget, self, path, case_sensitive)) {
    if (find_entry(call.budget, seen, entry.key)) continue;
    seen.push_back(entry);
    items.push_back(entry.value);
  }
  return Value::list(std::move(items), Kind::kGenerator);
}

template <bool Largest>
Value extreme(const Value& self, const Call& call) {
  const auto [case_sensitive, path] = call.bind({"case_sensitive", "attribute"});
  const Dict keyed = with_keys(call.budget, self, path, case_sensitive);
  const Entry* best = nullptr;
  for (const Entry& entry : keyed) {
    if (!best || compare(call.budget, Largest ? ">" : "<", entry.key, best->key)) best = &entry;
  }
  return best ? best->value : Value::undefined();
}

Value sum(const Value& self, const Call& call) {
  const auto [path, start] = call.bind({"attribute", "start"});
  Value total = start.is_given() ? start : Value::integer(0);
  for (const Value& item : follow_each(call.budget, self, path)) {
    total = calculate(call.budget, "+", total, item);
  }
  return total;
}

Value join_filter(const Value& self, const Call& call) {
  const auto [separator, path] = call.bind({"d", "attribute"});
  return join(call.budget, to_string(call.budget, separator).text(),
              follow_each(call.budget, self, path));
}

Value length(const Value& self, const Call& call) {
  call.expect_no_arguments();
  return Value::integer(length_of(self));
}

Value list_filter(const Value& self, const Call& call) {
  call.expect_no_arguments();
  return Value::list(List(to_list(call.budget, self).items(), call.budget));
}

template <int Index>
Value item_at(const Value& self, const Call& call) {
  call.expect_no_arguments();
  const Value sequence = self.is(Kind::kString) ? self : to_list(call.budget, self);
  return get_item(call.budget, sequence, Value::integer(Index));
}

Value reverse(const Value& self, const Call& call) {
  call.expect_no_arguments();
  const Value sequence = self.is(Kind::kString) ? self : to_list(call.budget, self);
  return get_slice(call.budget, sequence, Value(), Value(), Value::integer(-1));
}

Value items_filter(const Value& self, const Call& call) {
  call.expect_no_arguments();
  return Value::list(self.is(Kind::kUndefined) ? List(call.budget) : to_pairs(call.budget, self),
                     Kind::kGenerator);
}

Value batch(const Value& self, const Call& call) {
  const auto [given_size, fill] = call.bind({"linecount", "fill_with"}, 1);
  const int64_t size = given_size.as_int();
  if (size < 1) fail_input("'batch' needs a size of 1 or more, not {}", size);
  const Value list = to_list(call.budget, self);
  List batches(call.budget);
  for (auto next = list.items().begin(); next != list.items().end();) {
    List row(call.budget);
    while (std::ssize(row) < size && next != list.items().end()) row.push_back(*next++);
    while (std::ssize(row) < size && fill.is_given()) row.push_back(fill);
    batches.push_back(Value::list(std::move(row)));
  }
  return Value::list(std::move(batches), Kind::kGenerator);
}

// The call to the filter or test that positional[index] names, with the arguments after it.
Call inner_call(const Call& call, size_t index) {
  Call inner(call.budget, call.positional[index].view());
  for (const Value& argument : std::span(call.positional).subspan(index + 1)) {
    inner.positional.push_back(argument);
  }
  for (const Entry& keyword : call.keywords) inner.keywords.push_back(keyword);
  return inner;
}

// `map`, `select` and their like take none as empty.
Value items_or_nothing(Budget& budget, const Value& value) {
  return to_list(budget, value.is_true() ? value : Value::undefined());
}

Value map(const Value& self, const Call& call) {
  const Value list = items_or_nothing(call.budget, self);
  List results(call.budget);
  if (call.positional.empty()) {
    const auto [path, fallback] = call.bind({"attribute", "default"}, 1);
    for (const Value& item : list.items()) {
      results.push_back(follow(call.budget, item, path, fallback));
    }
  } else {
    // map('map', 'map', ...) recurses once for each argument.
    if (call.positional.size() > 16) fail_input("'map' takes at most 16 arguments");
    const Call filter = inner_call(call, 0);
    for (const Value& item : list.items()) results.push_back(apply_filter(item, filter));
  }
  return Value::list(std::move(results), Kind::kGenerator);
}

template <bool Keeps, bool ByAttribute>
Value select(const Value& self, const Call& call) {
  if (ByAttribute && call.positional.empty()) fail_input("'{}' needs an attribute", call.name);
  const Value path = ByAttribute ? call.positional[0] : Value();
  const size_t test_index = ByAttribute ? 1 : 0;
  const bool has_test = call.positional.size() > test_index;
  const Call test = has_test ? inner_call(call, test_index) : Call(call.budget, "");
  const Value list = items_or_nothing(call.budget, self);
  call.budget.step(list.items().size());
  List kept(call.budget);
  for (const Value& item : list.items()) {
    const Value subject = follow(call.budget, item, path);
    if ((has_test ? apply_test(subject, test) : subject.is_true()) == Keeps) kept.push_back(item);
  }
  return Value::list(std::move(kept), Kind::kGenerator);
}

constexpr Builtin kSequenceFilters[] = {
    {"length", length},
    {"count", length},
    {"list", list_filter},
    {"items", items_filter},
    {"join", join_filter},
    {"first", item_at<0>},
    {"last", item_at<-1>},
    {"reverse", reverse},
    {"map", map},
    {"select", select<true, false>},
    {"reject", select<false, false>},
    {"selectattr", select<true, true>},
    {"rejectattr", select<false, true>},
    {"sort", sort},
    {"dictsort", sort_dict},
    {"unique", unique},
    {"min", extreme<false>},
    {"max", extreme<true>},
    {"sum", sum},
    {"batch", batch},
};

}  // namespace

const Builtin* find_sequence_filter(std::string_view name) {
  return find_named<Builtin>(kSequenceFilters, name);
}

}  // namespace plimsoll::jinja
