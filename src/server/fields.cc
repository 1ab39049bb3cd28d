#include "server/fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/json.h"
#include "base/spelling.h"
#include "server/common/api_error.h"

namespace plimsoll {
namespace {

constexpr size_t kMaxNameBytes = 64;

// Other servers' fields, which clients send to all and which only look like slips for ours.
constexpr std::string_view kLookalikes[] = {"top_a",  "top_h", "top_n", "min_k",  "mode",
                                            "models", "speed", "names", "context"};

std::string describe(const Json& value) {
  if (value.is_string()) return "a string";
  if (value.is_array()) return "an array";
  if (value.is_object()) return "an object";
  return dump_json(value);
}

}  // namespace

void refuse_type(const Json& value, std::string_view field, std::string_view expected) {
  refuse_field(field, fmt::format("must be {}, not {}", expected, describe(value)));
}

int to_integer(const Json& value, std::string_view field, int lowest, int highest) {
  if (!value.is_number()) refuse_type(value, field, "an integer");
  const double number = value.get<double>();
  if (number != std::floor(number)) refuse_type(value, field, "an integer");
  if (number < lowest && highest == kLargestInt) {
    refuse_type(value, field, fmt::format("at least {}", lowest));
  }
  if (number < lowest || number > highest) {
    refuse_type(value, field, fmt::format("from {} to {}", lowest, highest));
  }
  return static_cast<int>(number);
}

float to_number(const Json& value, std::string_view field) {
  if (!value.is_number()) refuse_type(value, field, "a number");
  const double number = value.get<double>();
  if (std::abs(number) > std::numeric_limits<float>::max()) {
    refuse_type(value, field, "within the range of a 32-bit float");
  }
  return static_cast<float>(number);
}

std::vector<TokenId> to_token_ids(const Json& array, std::string_view field, int vocabulary_size) {
  if (!array.is_array()) refuse_type(array, field, "an array of token ids");
  std::vector<TokenId> tokens;
  tokens.reserve(array.size());
  for (const Json& value : array) {
    // The usual case is spared the making of a name.
    const bool is_plain =
        value.is_number_unsigned() && std::cmp_less(value.get<uint64_t>(), vocabulary_size);
    tokens.push_back(is_plain ? value.get<TokenId>()
                              : to_integer(value, fmt::format("{}[{}]", field, tokens.size()), 0,
                                           vocabulary_size - 1));
  }
  return tokens;
}

std::string take_string(Json& value, std::string_view field) {
  if (!value.is_string()) refuse_type(value, field, "a string");
  return std::move(value.get_ref<std::string&>());
}

std::vector<std::string> take_strings(Json& array, std::string_view field) {
  if (!array.is_array()) refuse_type(array, field, "an array of strings");
  std::vector<std::string> texts;
  texts.reserve(array.size());
  for (Json& text : array) {
    texts.push_back(take_string(text, fmt::format("{}[{}]", field, texts.size())));
  }
  return texts;
}

Fields::Fields(Json& object, std::string path) : object_(object), path_(std::move(path)) {
  if (!object.is_object()) {
    if (!path_.empty()) refuse_type(object, path_, "an object");
    fail_input("the request body must be a JSON object, not {}", describe(object));
  }
  is_read_.resize(object.size());
}

Json* Fields::take_note_of(std::string_view name) {
  size_t index = 0;
  for (auto& [key, value] : object_.get_ref<Json::object_t&>()) {
    if (key == name) {
      is_read_[index] = true;
      return value.is_null() ? nullptr : &value;
    }
    ++index;
  }
  return nullptr;
}

Json* Fields::find(std::string_view name) {
  known_names_.push_back(name);
  return take_note_of(name);
}

void Fields::accept(std::string_view name) {
  take_note_of(name);
}

const Json* Fields::peek(std::string_view name) const {
  const auto member = object_.find(name);
  return member == object_.end() || member->is_null() ? nullptr : &*member;
}

Json& Fields::require(std::string_view name) {
  Json* value = find(name);
  if (value != nullptr) return *value;
  for (const std::string_view typed : unread()) {
    if (typed.size() <= kMaxNameBytes && near_miss(typed, {&name, 1})) {
      refuse_field(path_of(name), fmt::format("is required; did you mean it by '{:.40}'?", typed));
    }
  }
  refuse_field(path_of(name), "is required");
}

Json* Fields::find_array(std::string_view name) {
  Json* value = find(name);
  if (value != nullptr && !value->is_array()) refuse_type(*value, path_of(name), "an array");
  return value;
}

std::optional<bool> Fields::boolean(std::string_view name) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_boolean()) refuse_type(*value, path_of(name), "true or false");
  return value->get<bool>();
}

std::optional<int> Fields::integer(std::string_view name, int lowest, int highest) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  return to_integer(*value, path_of(name), lowest, highest);
}

std::optional<float> Fields::number(std::string_view name) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  return to_number(*value, path_of(name));
}

std::optional<std::string> Fields::string(std::string_view name) {
  Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  return take_string(*value, path_of(name));
}

const std::string& Fields::require_text(std::string_view name) {
  const Json& value = require(name);
  if (!value.is_string()) refuse_type(value, path_of(name), "a string");
  return value.get_ref<const std::string&>();
}

std::optional<std::string> Fields::one_of(std::string_view name,
                                          std::initializer_list<std::string_view> values) {
  if (find(name) == nullptr) return std::nullopt;
  return require_one_of(name, values);
}

std::string Fields::require_one_of(std::string_view name,
                                   std::initializer_list<std::string_view> values) {
  const std::string& text = require_text(name);
  if (std::ranges::count(values, text) > 0) return text;
  refuse_field(path_of(name),
               fmt::format("must be {}'{}', not '{:.40}'", values.size() > 1 ? "one of " : "",
                           fmt::join(values, "', '"), text));
}

std::string Fields::path_of(std::string_view name) const {
  name = name.substr(0, kMaxNameBytes);
  return path_.empty() ? std::string(name) : fmt::format("{}.{}", path_, name);
}

std::vector<std::string_view> Fields::unread() const {
  std::vector<std::string_view> names;
  size_t index = 0;
  for (const auto& [name, value] : object_.get_ref<const Json::object_t&>()) {
    if (!is_read_[index++] && !value.is_null()) names.emplace_back(name);
  }
  return names;
}

void Fields::refuse_near_misses() const {
  for (const std::string_view typed : unread()) {
    if (typed.size() > kMaxNameBytes || std::ranges::count(kLookalikes, typed) > 0) continue;
    if (const std::optional<std::string_view> meant = near_miss(typed, known_names_)) {
      refuse_field(path_of(typed), fmt::format("is not known; did you mean '{}'?", *meant));
    }
  }
}

void Fields::finish(IgnoredFields& ignored, std::string_view reason) const {
  refuse_near_misses();
  for (const std::string_view name : unread()) ignored.add(path_of(name), reason);
}

}  // namespace plimsoll
