#include "cli/flags/dotted_keys.h"

#include <vector>

#include "base/error.h"
#include "base/json.h"

namespace plimsoll {
namespace {

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (const char letter : text) {
    if (letter == separator) {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

Json read_value(std::string_view text) {
  // As a string, Python's False would be true to a template.
  if (text == "True" || text == "False") return text == "True";
  return Json::accept(text) ? parse_json(text, "the value") : Json(text);
}

}  // namespace

std::string with_dotted_key(std::string_view object, std::string_view keys,
                            std::string_view value) {
  const bool adds_to_list = keys.ends_with('+');
  if (adds_to_list) keys.remove_suffix(1);
  const std::vector<std::string> path = split(keys, '.');
  if (std::ssize(path) > kMaxJsonDepth) fail_input("there are more than {} keys", kMaxJsonDepth);

  Json root = parse_json(object, "its earlier value");
  Json* place = &root;
  for (const std::string& key : path) {
    if (key.empty()) fail_input("'{}' has an empty key", keys);
    if (!place->is_object()) *place = Json::object();
    place = &(*place)[key];
  }
  if (adds_to_list) {
    if (!place->is_array()) *place = Json::array();
    for (const std::string& item : split(value, ',')) place->push_back(item);
  } else {
    *place = read_value(value);
  }
  return dump_json(root);
}

}  // namespace plimsoll
