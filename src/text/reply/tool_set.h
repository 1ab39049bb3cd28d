#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "base/json_fwd.h"

namespace plimsoll {

// The JSON types that a schema allows, as a set of bits.
enum ValueTypes : uint8_t {
  kStringType = 1,
  kNumberType = 2,
  kBooleanType = 4,
  kNullType = 8,
  kArrayType = 16,
  kObjectType = 32,
  kAnyType = 63,
  kFixedForm = 64,  // beside kStringType: listed values or a pattern, so spaces around are padding
};

// What parsing needs of a request's tools. Immutable, so its choices can share one.
class ToolSet {
 public:
  static constexpr size_t kMaxNameBytes = 256;

  // `tools` is the request's array of {"type": "function", "function": {"name", "parameters"}}.
  // A tool with no name, or with one that a call could not carry, is kInvalidInput.
  explicit ToolSet(const Json& tools);

  bool has(std::string_view tool) const { return tools_.contains(tool); }

  // kAnyType where the schema is silent.
  ValueTypes types_of(std::string_view tool, std::string_view parameter) const;

 private:
  using Parameters = std::map<std::string, ValueTypes, std::less<>>;

  std::map<std::string, Parameters, std::less<>> tools_;
};

}  // namespace plimsoll
