#pragma once

// The filters, tests, methods and functions. Each look-up gives null for an unknown name.

#include "text/jinja/call.h"

namespace plimsoll::jinja {

struct Test {
  std::string_view name;
  bool (*holds)(const Value& self, const Call& call);
};

struct Function {
  std::string_view name;
  Value (*apply)(const Call& call);
};

const Builtin* find_sequence_filter(std::string_view name);
const Builtin* find_method(Kind kind, std::string_view name);
const Builtin* find_string_method(std::string_view name);
const Function* find_function(std::string_view name);

// These throw if call.name is unknown.
Value apply_filter(const Value& self, const Call& call);
bool apply_test(const Value& self, const Call& call);

}  // namespace plimsoll::jinja
