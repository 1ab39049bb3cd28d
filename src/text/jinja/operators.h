#pragma once

#include "text/jinja/value.h"

namespace plimsoll::jinja {

bool equal(Budget& budget, const Value& left, const Value& right);
bool less(Budget& budget, const Value& left, const Value& right);
bool contains(Budget& budget, const Value& container, const Value& item);

// `symbol` is one of == != < <= > >= in, or "not in".
bool compare(Budget& budget, std::string_view symbol, const Value& left, const Value& right);

// `symbol` is one of + - * / // % ** ~.
Value calculate(Budget& budget, std::string_view symbol, const Value& left, const Value& right);

Value negate(const Value& number);
// Throws if the result takes more than 64 bits.
int64_t truncate_to_int(double number);

}  // namespace plimsoll::jinja
