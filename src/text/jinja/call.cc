#include "text/jinja/call.h"

#include "base/error.h"
#include "text/jinja/unicode.h"

namespace plimsoll::jinja {

void Call::bind_into(std::span<const std::string_view> parameters, size_t required,
                     std::span<Value> values) const {
  if (positional.size() > parameters.size()) {
    fail_input("'{}' takes at most {} arguments, but got {}", name, parameters.size(),
               positional.size());
  }
  for (size_t index = 0; index < positional.size(); ++index) values[index] = positional[index];
  for (const auto& [key, value] : keywords) {
    size_t index = positional.size();
    while (index < parameters.size() && parameters[index] != key.view()) ++index;
    if (index == parameters.size()) {
      fail_input("'{}' got an unexpected argument '{}'", name, excerpt(key.view()));
    }
    values[index] = value;
  }
  for (size_t index = 0; index < required; ++index) {
    if (values[index].is(Kind::kAbsent)) {
      fail_input("'{}' needs the argument '{}'", name, parameters[index]);
    }
  }
}

}  // namespace plimsoll::jinja
