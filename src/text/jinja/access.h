#pragma once

// Looking into values: attributes, subscripts, slices and iteration.

#include "text/jinja/value.h"

namespace plimsoll::jinja {

// The state behind the `loop` variable.
struct Loop {
  const List& items;
  const Node& statement;
  const Scope& outer_scope;
  int64_t depth = 0;
  size_t index = 0;
  Value last_changed;
};

const Value* find_entry(Budget& budget, const Dict& entries, const Value& key);
void set_entry(Budget& budget, Dict& entries, const Value& key, const Value& value);

// `object.name` prefers a method to a key, and `object[key]` a key to a method.
Value get_attribute(Budget& budget, const Value& object, const Value& name);
Value get_item(Budget& budget, const Value& object, const Value& key);
Value get_slice(Budget& budget, const Value& object, const Value& start, const Value& stop,
                const Value& step);

// What a loop over `value` visits, as a value that has items().
Value to_list(Budget& budget, const Value& value);
// The (key, value) tuples of a dict.
List to_pairs(Budget& budget, const Value& dict);
int64_t length_of(const Value& value);

}  // namespace plimsoll::jinja
