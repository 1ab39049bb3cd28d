#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace plimsoll {

inline constexpr int kLargestInt = std::numeric_limits<int>::max();

// These throw an ApiError that calls the value `field`.
[[noreturn]] void refuse_type(const Json& value, std::string_view field, std::string_view expected);
int to_integer(const Json& value, std::string_view field, int lowest, int highest);
float to_number(const Json& value, std::string_view field);
// Moves the string out of `value`.
std::string take_string(Json& value, std::string_view field);

// Reads the members of a JSON object by name, and remembers which were asked for. A null counts as
// absent.
class Fields {
 public:
  // `path` names the object in errors, and is empty for the body itself.
  Fields(Json& object, std::string path);

  Json* find(std::string_view name);
  Json& require(std::string_view name);
  std::optional<bool> boolean(std::string_view name);
  std::optional<int> integer(std::string_view name, int lowest, int highest = kLargestInt);
  std::optional<float> number(std::string_view name);
  std::optional<std::string> string(std::string_view name);

  std::string path_of(std::string_view name) const;

  // Adds the members that nobody asked for to a list that is safe and short enough for a header.
  void list_unread(std::string& list) const;

 private:
  Json& object_;
  std::string path_;
  std::vector<bool> is_read_;
};

}  // namespace plimsoll
