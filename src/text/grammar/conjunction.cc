#include "text/grammar/conjunction.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_set>

#include "base/ascii.h"
#include "base/json.h"

namespace plimsoll {
namespace {

unsigned type_of(const Json& value) {
  if (value.is_object()) return kJsonObjects;
  if (value.is_array()) return kJsonArrays;
  if (value.is_string()) return kJsonStrings;
  if (value.is_boolean()) return kJsonBooleans;
  if (value.is_null()) return kJsonNull;
  const auto number = value.get<double>();
  return number == std::floor(number) ? kJsonIntegers : kJsonFractions;
}

std::optional<unsigned> types_named(const Json& name) {
  constexpr std::array<std::pair<std::string_view, unsigned>, 7> kTypes = {{
      {"object", kJsonObjects},
      {"array", kJsonArrays},
      {"string", kJsonStrings},
      {"integer", kJsonIntegers},
      {"number", kJsonIntegers | kJsonFractions},
      {"boolean", kJsonBooleans},
      {"null", kJsonNull},
  }};
  for (const auto& [known, types] : kTypes) {
    if (name.is_string() && name.get_ref<const std::string&>() == known) return types;
  }
  return std::nullopt;
}

const Json* member(const Json& object, std::string_view name) {
  const auto found = object.find(name);
  return found == object.end() ? nullptr : &*found;
}

// Draft 7 gives the first items in `items`, and the others in `additionalItems`.
const Json* first_items(const Json& part) {
  const Json* const items = member(part, "items");
  return items != nullptr && items->is_array() ? items : member(part, "prefixItems");
}

}  // namespace

void Conjunction::add(const Json& schema) {
  meter_->check();
  if (schema.is_boolean()) {
    is_false_ |= !schema.get<bool>();
    return;
  }
  if (!schema.is_object()) {
    fail_input("the JSON schema at {:.200} must be an object or a boolean, but its type is {}",
               place_, schema.type_name());
  }
  if (std::ranges::find(parts_, &schema) != parts_.end()) return;
  parts_.push_back(&schema);
  for (const std::string_view keyword : {"properties", "patternProperties"}) {
    const Json* const value = member(schema, keyword);
    if (value != nullptr && !value->is_object()) refuse(keyword, "it must be an object");
  }
  for (const std::string_view keyword :
       {"allOf", "anyOf", "oneOf", "enum", "required", "prefixItems"}) {
    const Json* const value = member(schema, keyword);
    if (value != nullptr && !value->is_array()) refuse(keyword, "it must be an array");
  }
  if (const Json* const branches = member(schema, "anyOf")) forks_.push_back({branches});
  if (const Json* const branches = member(schema, "oneOf")) {
    forks_.push_back({branches, true});
  }
  if (const Json* const reference = member(schema, "$ref")) {
    has_followed_reference_ = true;
    const Json& target = target_of(*reference);
    place_ = reference->get<std::string>();
    add(target);
  }
  if (const Json* const all = member(schema, "allOf")) {
    for (const Json& part : *all) add(part);
  }
}

const Json& Conjunction::target_of(const Json& reference) const {
  const std::string uri = reference.is_string() ? reference.get<std::string>() : "";
  if (uri != "#" && !uri.starts_with("#/")) {
    refuse("$ref", "only pointers into the schema itself are followed, such as #/$defs/Name");
  }
  try {
    return document_->at(Json::json_pointer(percent_decoded(uri.substr(1))));
  } catch (const Json::exception&) {
    refuse("$ref", fmt::format("there is nothing at {:.200}", uri));
  }
}

Conjunction Conjunction::child(std::string_view step) const {
  constexpr size_t kLongestPlace = 200;
  return {*document_, *meter_,
          fmt::format("{:.{}}/{:.{}}", place_, kLongestPlace, step, kLongestPlace)};
}

Conjunction Conjunction::with_branch(size_t index) const {
  const Fork& fork = forks_.front();
  Conjunction result = *this;
  result.place_ = child(fmt::format("{}/{}", fork.is_exclusive ? "oneOf" : "anyOf", index)).place_;
  result.forks_.erase(result.forks_.begin());
  result.has_followed_reference_ = false;
  result.add((*fork.branches)[index]);
  return result;
}

Conjunction Conjunction::of_property(std::optional<std::string_view> name) const {
  Conjunction result = child(name ? fmt::format("properties/{}", *name) : "additionalProperties");
  for (const Json* const part : parts_) {
    const Json* const properties = member(*part, "properties");
    const Json* schema = name && properties != nullptr ? member(*properties, *name) : nullptr;
    if (schema == nullptr) schema = member(*part, "additionalProperties");
    if (schema != nullptr) result.add(*schema);
  }
  return result;
}

Conjunction Conjunction::of_item(size_t index) const {
  Conjunction result = child("items");
  for (const Json* const part : parts_) {
    const Json* const first = first_items(*part);
    const Json* schema = member(*part, "items");
    if (schema != nullptr && schema == first) schema = member(*part, "additionalItems");
    if (first != nullptr && index < first->size()) schema = &(*first)[index];
    if (schema != nullptr) result.add(*schema);
  }
  return result;
}

Conjunction Conjunction::of_keyword(std::string_view keyword) const {
  Conjunction result = child(keyword);
  for (const Json* const schema : values(keyword)) result.add(*schema);
  return result;
}

std::vector<const Json*> Conjunction::identity() const {
  std::vector<const Json*> identity;
  for (const Json* const part : parts_) {
    // Each use of a definition is another object, which says nothing of its own.
    const bool only_refers =
        part->contains("$ref") && std::ranges::all_of(part->items(), [](const auto& entry) {
          const std::string& key = entry.key();
          return key == "$ref" || key == "title" || key == "description" || key == "default";
        });
    if (!only_refers) identity.push_back(part);
  }
  std::ranges::sort(identity);
  for (const Fork& fork : forks_) identity.push_back(fork.branches);
  return identity;
}

std::vector<const Json*> Conjunction::values(std::string_view keyword) const {
  meter_->check();
  std::vector<const Json*> values;
  for (const Json* const part : parts_) {
    if (const Json* const value = member(*part, keyword)) values.push_back(value);
  }
  return values;
}

unsigned Conjunction::types() const {
  unsigned types = is_false_ ? 0U : kAllJson;
  for (const Json* const names : values("type")) {
    unsigned listed = 0;
    for (const Json& name : *names) {  // a string iterates as itself
      const std::optional<unsigned> named = types_named(name);
      if (!named) refuse("type", fmt::format("JSON has no type {:.60}", dump_json(name)));
      listed |= *named;
    }
    types &= listed;
  }
  return types;
}

std::optional<std::vector<const Json*>> Conjunction::constants() const {
  std::optional<std::vector<const Json*>> kept;
  const auto narrow = [&](std::vector<const Json*> listed) {
    if (!kept) {
      kept = std::move(listed);
      return;
    }
    std::erase_if(*kept, [&](const Json* value) {
      meter_->check();
      return std::ranges::none_of(listed, [&](const Json* other) { return *other == *value; });
    });
  };
  for (const Json* const value : values("const")) narrow({value});
  for (const Json* const list : values("enum")) {
    std::vector<const Json*> listed;
    for (const Json& value : *list) listed.push_back(&value);
    narrow(std::move(listed));
  }
  if (kept) {
    const unsigned allowed = types();
    std::erase_if(*kept, [&](const Json* value) { return (type_of(*value) & allowed) == 0; });
  }
  return kept;
}

std::vector<std::string_view> Conjunction::required() const {
  std::vector<std::string_view> names;
  for (const Json* const list : values("required")) {
    for (const Json& name : *list) {
      if (!name.is_string()) refuse("required", "it must list strings");
      names.emplace_back(name.get_ref<const std::string&>());
    }
  }
  // OpenAPI's discriminator tells branches apart, so it must be there even if it has a default.
  for (const Json* const discriminator : values("discriminator")) {
    const Json* const name = member(*discriminator, "propertyName");
    if (name != nullptr && name->is_string()) {
      names.emplace_back(name->get_ref<const std::string&>());
    }
  }
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  return names;
}

// In the order of the schema, then those that are only required.
std::vector<std::string_view> Conjunction::property_names() const {
  std::vector<std::string_view> names;
  std::unordered_set<std::string_view> seen;
  for (const Json* const properties : values("properties")) {
    for (const auto& [name, schema] : properties->get_ref<const Json::object_t&>()) {
      if (seen.insert(name).second) names.emplace_back(name);
    }
  }
  for (const std::string_view name : required()) {
    if (!seen.contains(name)) names.push_back(name);
  }
  return names;
}

void Conjunction::refuse(std::string_view keyword, std::string_view why) const {
  fail_input("\"{}\" at {:.200} of the JSON schema cannot be enforced: {}", keyword, place_, why);
}

}  // namespace plimsoll
