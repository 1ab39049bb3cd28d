#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "text/grammar/meter.h"

namespace plimsoll {

enum JsonTypes : unsigned {
  kJsonObjects = 1,
  kJsonArrays = 2,
  kJsonStrings = 4,
  kJsonIntegers = 8,
  kJsonFractions = 16,  // the other numbers
  kJsonBooleans = 32,
  kJsonNull = 64,
  kAllJson = 127,
};

// The schemas that one value must meet together, with `$ref` and `allOf` followed. It points into
// the document.
class Conjunction {
 public:
  // An `anyOf` or a `oneOf` of which no branch is chosen yet.
  struct Fork {
    const Json* branches = nullptr;
    bool is_exclusive = false;
  };

  // `place` is a JSON pointer, for errors.
  Conjunction(const Json& document, Meter& meter, std::string place)
      : document_(&document), meter_(&meter), place_(std::move(place)) {}

  void add(const Json& schema);
  // With that branch of the first fork chosen.
  Conjunction with_branch(size_t index) const;
  // What it asks of a member. Without a name, of one that no `properties` lists.
  Conjunction of_property(std::optional<std::string_view> name) const;
  // What it asks of the item at that index.
  Conjunction of_item(size_t index) const;
  // The schemas that are the values of that keyword.
  Conjunction of_keyword(std::string_view keyword) const;

  const std::string& place() const { return place_; }
  const std::vector<const Json*>& parts() const { return parts_; }
  const std::vector<Fork>& forks() const { return forks_; }
  bool is_false() const { return is_false_; }
  bool has_followed_reference() const { return has_followed_reference_; }
  // Equal for conjunctions that are made of the same.
  std::vector<const Json*> identity() const;

  // The values that the parts have for a keyword.
  std::vector<const Json*> values(std::string_view keyword) const;
  bool has(std::string_view keyword) const { return !values(keyword).empty(); }
  unsigned types() const;
  // What `enum`, `const` and `type` leave, if one of the first two is there.
  std::optional<std::vector<const Json*>> constants() const;
  std::vector<std::string_view> required() const;
  std::vector<std::string_view> property_names() const;

  // Throws kInvalidInput.
  [[noreturn]] void refuse(std::string_view keyword, std::string_view why) const;

 private:
  Conjunction child(std::string_view step) const;
  const Json& target_of(const Json& reference) const;

  const Json* document_;
  Meter* meter_;
  std::string place_;
  std::vector<const Json*> parts_;
  std::vector<Fork> forks_;
  bool is_false_ = false;
  bool has_followed_reference_ = false;
};

}  // namespace plimsoll
