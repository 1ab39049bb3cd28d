#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "base/token.h"
#include "server/common/ignored_fields.h"

namespace plimsoll {

inline constexpr int kLargestInt = std::numeric_limits<int>::max();

// These throw an ApiError that calls the value `field`.
[[noreturn]] void refuse_type(const Json& value, std::string_view field, std::string_view expected);
int to_integer(const Json& value, std::string_view field, int lowest, int highest);
float to_number(const Json& value, std::string_view field);
std::vector<TokenId> to_token_ids(const Json& array, std::string_view field, int vocabulary_size);
// These move the strings out of the tree.
std::string take_string(Json& value, std::string_view field);
std::vector<std::string> take_strings(Json& array, std::string_view field);

template <typename Value>
void set_if_given(Value& target, std::optional<Value> given) {
  if (given) target = *given;
}

// Reads the members of a JSON object by name, and remembers the names that were asked for, which
// must outlive it. A null counts as absent.
class Fields {
 public:
  // `path` names the object in errors, and is empty for the body itself.
  Fields(Json& object, std::string path);

  Json* find(std::string_view name);
  Json& require(std::string_view name);
  // The same, for an array.
  Json* find_array(std::string_view name);
  std::optional<bool> boolean(std::string_view name);
  std::optional<int> integer(std::string_view name, int lowest, int highest = kLargestInt);
  std::optional<float> number(std::string_view name);
  std::optional<std::string> string(std::string_view name);
  // These leave the string in the tree.
  const std::string& require_text(std::string_view name);
  std::optional<std::string> one_of(std::string_view name,
                                    std::initializer_list<std::string_view> values);
  std::string require_one_of(std::string_view name, std::initializer_list<std::string_view> values);

  // Does not count as reading.
  const Json* peek(std::string_view name) const;
  // For a member that cannot matter, and neither can a slip in its name.
  void accept(std::string_view name);

  std::string path_of(std::string_view name) const;

  // These are about the members that nobody has asked for.
  std::vector<std::string_view> unread() const;
  void refuse_near_misses() const;
  // Refuses the near misses, and reports the rest.
  void finish(IgnoredFields& ignored, std::string_view reason = "has no effect") const;

 private:
  // Marks the member as read.
  Json* take_note_of(std::string_view name);

  Json& object_;
  std::string path_;
  std::vector<bool> is_read_;
  std::vector<std::string_view> known_names_;
};

}  // namespace plimsoll
