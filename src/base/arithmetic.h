#pragma once

#include <type_traits>

namespace plimsoll {

template <typename Value, typename Divisor>
constexpr std::common_type_t<Value, Divisor> ceil_div(Value value, Divisor divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename Value, typename Multiple>
constexpr std::common_type_t<Value, Multiple> round_up(Value value, Multiple multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace plimsoll
