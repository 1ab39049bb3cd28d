#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace plimsoll {

inline std::string repeat(std::string_view text, int count) {
  std::string whole;
  for (int at = 0; at < count; ++at) whole += text;
  return whole;
}

inline std::string numbered_members(int count, std::string_view value) {
  std::string members;
  for (int at = 0; at < count; ++at) members += fmt::format(R"("{}":{},)", at, value);
  members.pop_back();
  return members;
}

}  // namespace plimsoll
