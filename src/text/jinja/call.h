#pragma once

#include <array>
#include <span>
#include <string_view>

#include "text/jinja/value.h"

namespace plimsoll::jinja {

// The arguments of a call to a filter, test, method, function or macro.
struct Call {
  Call(Budget& owner, std::string_view callee)
      : budget(owner), name(callee), positional(owner), keywords(owner) {}

  // The arguments in the order of `parameters`; kAbsent where one was not given.
  template <size_t Count>
  std::array<Value, Count> bind(const std::string_view (&parameters)[Count],
                                size_t required = 0) const {
    std::array<Value, Count> values;
    bind_into(parameters, required, values);
    return values;
  }
  Value only_argument() const { return bind({"value"}, 1)[0]; }
  void expect_no_arguments() const { bind_into({}, 0, {}); }

  Budget& budget;
  std::string_view name;
  List positional;
  Dict keywords;

 private:
  void bind_into(std::span<const std::string_view> parameters, size_t required,
                 std::span<Value> values) const;
};

// A filter or a method.
struct Builtin {
  std::string_view name;
  Value (*apply)(const Value& self, const Call& call);
};

template <typename Row>
const Row* find_named(std::span<const Row> table, std::string_view name) {
  for (const Row& row : table) {
    if (row.name == name) return &row;
  }
  return nullptr;
}

}  // namespace plimsoll::jinja
