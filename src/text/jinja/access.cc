#include "text/jinja/access.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace plimsoll::jinja {
namespace {

Value loop_attribute(const Loop& loop, const Value& name) {
  const std::string_view word = name.view();
  const auto index = static_cast<int64_t>(loop.index);
  const int64_t length = std::ssize(loop.items);
  if (word == "index0") return Value::integer(index);
  if (word == "index") return Value::integer(index + 1);
  if (word == "first") return Value::boolean(index == 0);
  if (word == "last") return Value::boolean(index + 1 == length);
  if (word == "length") return Value::integer(length);
  if (word == "revindex0") return Value::integer(length - index - 1);
  if (word == "revindex") return Value::integer(length - index);
  if (word == "depth0") return Value::integer(loop.depth);
  if (word == "depth") return Value::integer(loop.depth + 1);
  if (word == "previtem" && index > 0) return loop.items[index - 1];
  if (word == "nextitem" && index + 1 < length) return loop.items[index + 1];
  return Value::undefined(name, Kind::kLoop);
}

// The indices first, first + step, ... that a slice selects.
struct Stride {
  int64_t first;
  int64_t step;
  int64_t count;
};

Stride resolve_slice(int64_t length, const Value& start, const Value& stop, const Value& step) {
  const int64_t by = std::clamp(step.int_or(1), -length - 1, length + 1);
  if (by == 0) fail_input("a slice's step cannot be zero");
  const int64_t lowest = by > 0 ? 0 : -1;
  const int64_t highest = length + lowest;
  const auto resolve = [&](const Value& bound, int64_t fallback) {
    if (!bound.is_given()) return fallback;
    return std::clamp(bound.as_int() + (bound.as_int() < 0 ? length : 0), lowest, highest);
  };
  const int64_t first = resolve(start, by > 0 ? lowest : highest);
  const int64_t end = resolve(stop, by > 0 ? highest : lowest);
  return {first, by, std::max<int64_t>(0, (end - first + by + (by > 0 ? -1 : 1)) / by)};
}

Value slice_text(Budget& budget, const Value& string, Stride stride) {
  const Text& text = string.text();
  size_t at = byte_offset(budget, text, stride.first);
  if (stride.step == 1) {
    return substring(budget, string, at, byte_offset(budget, text, stride.first + stride.count));
  }
  budget.step_over_bytes(text.size());
  Text result(budget);
  for (int64_t taken = 0; taken < stride.count; ++taken) {
    result.append(text, at, next_boundary(text.view(), at));
    for (int64_t moved = 0; moved < std::abs(stride.step); ++moved) {
      at = stride.step > 0 ? next_boundary(text.view(), at) : previous_boundary(text.view(), at);
    }
  }
  return Value(std::move(result));
}

}  // namespace

const Value* find_entry(Budget& budget, const Dict& entries, const Value& key) {
  for (const Entry& entry : entries) {
    if (equal(budget, entry.key, key)) return &entry.value;
  }
  return nullptr;
}

void set_entry(Budget& budget, Dict& entries, const Value& key, const Value& value) {
  for (Entry& entry : entries) {
    if (equal(budget, entry.key, key)) {
      entry.value = value;
      return;
    }
  }
  entries.push_back({key, value});
}

Value get_attribute(Budget& budget, const Value& object, const Value& name) {
  object.require_defined();
  if (find_method(object.kind(), name.view())) return Value::method(budget, object, name);
  if (object.is(Kind::kLoop)) return loop_attribute(object.as_loop(), name);
  if (object.is(Kind::kDict) || object.is(Kind::kNamespace)) {
    if (const Value* value = find_entry(budget, object.entries(), name)) return *value;
  }
  return Value::undefined(name, object.kind());
}

Value get_item(Budget& budget, const Value& object, const Value& key) {
  object.require_defined();
  if (object.is(Kind::kDict)) {
    if (const Value* value = find_entry(budget, object.entries(), key)) return *value;
  }
  if (key.is(Kind::kString)) return get_attribute(budget, object, key);
  if (key.is_integral() && (object.has_items() || object.is(Kind::kString))) {
    const int64_t length = length_of(object);
    const int64_t index = key.as_int() + (key.as_int() < 0 ? length : 0);
    if (index >= 0 && index < length) {
      return object.has_items() ? object.items()[index] : slice_text(budget, object, {index, 1, 1});
    }
  }
  return Value::undefined(key, object.kind());
}

Value get_slice(Budget& budget, const Value& object, const Value& start, const Value& stop,
                const Value& step) {
  if (!object.has_items() && !object.is(Kind::kString)) object.fail_expected("a list or a string");
  const Stride stride = resolve_slice(length_of(object), start, stop, step);
  if (object.is(Kind::kString)) return slice_text(budget, object, stride);
  List items(budget);
  items.reserve(stride.count);
  for (int64_t taken = 0; taken < stride.count; ++taken) {
    items.push_back(object.items()[stride.first + taken * stride.step]);
  }
  return Value::list(std::move(items), object.kind());
}

Value to_list(Budget& budget, const Value& value) {
  if (value.has_items()) return value;
  List items(budget);
  if (value.is(Kind::kDict)) {
    items.reserve(value.entries().size());
    for (const Entry& entry : value.entries()) items.push_back(entry.key);
  } else if (value.is(Kind::kString)) {
    items.reserve(value.text().code_points());
    for (size_t at = 0; at < value.text().size(); at = next_boundary(value.view(), at)) {
      items.push_back(substring(budget, value, at, next_boundary(value.view(), at)));
    }
  } else if (!value.is(Kind::kUndefined)) {
    value.fail_expected("something to iterate over");
  }
  return Value::list(std::move(items));
}

List to_pairs(Budget& budget, const Value& dict) {
  List pairs(budget);
  pairs.reserve(dict.entries().size());
  for (const auto& [key, value] : dict.entries()) pairs.push_back(Value::pair(budget, key, value));
  return pairs;
}

int64_t length_of(const Value& value) {
  if (value.is(Kind::kString)) return static_cast<int64_t>(value.text().code_points());
  if (value.has_items()) return std::ssize(value.items());
  if (value.is(Kind::kDict)) return std::ssize(value.entries());
  if (value.is(Kind::kLoop)) return std::ssize(value.as_loop().items);
  if (!value.is(Kind::kUndefined)) value.fail_expected("something with a length");
  return 0;
}

}  // namespace plimsoll::jinja
