#include "server/fields.h"

#include <cctype>
#include <cmath>
#include <utility>

#include "base/json.h"
#include "server/api_error.h"

namespace plimsoll {
namespace {

constexpr size_t kMaxListBytes = 512;
constexpr size_t kMaxListedNameBytes = 64;
constexpr std::string_view kListOverflow = ", ...";

std::string describe(const Json& value) {
  if (value.is_string()) return "a string";
  if (value.is_array()) return "an array";
  if (value.is_object()) return "an object";
  return dump_json(value);
}

void append_percent_encoded(std::string_view name, std::string& out) {
  for (const unsigned char letter : name) {
    if ((letter < 0x80 && std::isalnum(letter) != 0) || letter == '_' || letter == '-' ||
        letter == '.') {
      out += static_cast<char>(letter);
    } else {
      out += fmt::format("%{:02X}", letter);
    }
  }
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

std::string take_string(Json& value, std::string_view field) {
  if (!value.is_string()) refuse_type(value, field, "a string");
  return std::move(value.get_ref<std::string&>());
}

Fields::Fields(Json& object, std::string path) : object_(object), path_(std::move(path)) {
  if (!object.is_object()) {
    if (!path_.empty()) refuse_type(object, path_, "an object");
    fail_input("the request body must be a JSON object, not {}", describe(object));
  }
  is_read_.resize(object.size());
}

Json* Fields::find(std::string_view name) {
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

Json& Fields::require(std::string_view name) {
  Json* value = find(name);
  if (value == nullptr) refuse_field(path_of(name), "is required");
  return *value;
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

std::string Fields::path_of(std::string_view name) const {
  return path_.empty() ? std::string(name) : fmt::format("{}.{}", path_, name);
}

void Fields::list_unread(std::string& list) const {
  size_t index = 0;
  for (const auto& member : object_.get_ref<const Json::object_t&>()) {
    if (is_read_[index++]) continue;
    if (list.size() > kMaxListBytes) {
      if (!list.ends_with(kListOverflow)) list += kListOverflow;
      return;
    }
    if (!list.empty()) list += ", ";
    append_percent_encoded(path_of(member.first.substr(0, kMaxListedNameBytes)), list);
  }
}

}  // namespace plimsoll
