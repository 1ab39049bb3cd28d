#include "cli/flags/config_file.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/log.h"

namespace plimsoll {
namespace {

FlagMatch match_key(std::string_view key, const FlagSet& flags) {
  if (key.starts_with("--")) key.remove_prefix(2);
  FlagMatch match = flags.match(key);
  if (match.flag->name == "config") fail_input("one file cannot name another");
  return match;
}

// Empty if the entry sets nothing.
Words values_of(const YamlEntry& entry, const FlagMatch& match) {
  const Json& value = entry.value;
  const ValueShape shape = match.flag->shape;
  // A key that a template failed to fill in must not leave the server without its guard.
  if (match.flag->name == "api-key" && value.empty()) {
    fail_input("the list is empty: give a value, or remove the key");
  }
  if (match.flag->kind == "LIST" && value.is_array()) return {dump_json(value)};
  if (value.is_null() && match.keys.empty()) return {};
  if (shape == ValueShape::kJson) {
    return {value.is_string() && match.keys.empty() ? entry.words[0] : dump_json(value)};
  }
  if (shape == ValueShape::kOptional && value.is_boolean()) return {};
  if (value.is_object()) fail_input("it takes a plain value, not a mapping");
  if (shape == ValueShape::kList || match.flag->adds_up) return entry.words;
  if (entry.words.size() > 1) {
    fail_input("it takes one value, not a list of {}", entry.words.size());
  }
  // YAML lets a number be written 32_768.
  const bool is_grouped = value.is_number() && entry.words[0].find('_') != std::string::npos;
  return is_grouped && match.flag->kind != "NAME" ? Words{dump_json(value)} : entry.words;
}

}  // namespace

bool has_key(const std::vector<YamlEntry>& entries, std::string_view name) {
  return std::ranges::any_of(entries, [&](const YamlEntry& entry) {
    std::string key = entry.key.substr(entry.key.starts_with("--") ? 2 : 0);
    std::ranges::replace(key, '_', '-');
    return key == name;
  });
}

Settings read_config_file(const std::string& path, const std::vector<YamlEntry>& entries,
                          const FlagSet& flags) {
  Settings settings;
  std::map<std::pair<const Flag*, std::string>, size_t> lines_by_key;
  for (const YamlEntry& entry : entries) {
    std::string origin = fmt::format("{}, line {}: {}", path, entry.line, entry.key);
    FlagMatch match;
    Words values;
    try {
      match = match_key(entry.key, flags);
      values = values_of(entry, match);
    } catch (const Error& error) {
      fail_input("{}: {}", origin, error.what());
    }
    if (const size_t earlier = std::exchange(lines_by_key[{match.flag, match.keys}], entry.line)) {
      log_warning("{} replaces the value on line {}", origin, earlier);
      if (match.keys.empty()) settings.take(match.flag->name);
    }
    if (!values.empty()) settings.add(match, std::move(values), std::move(origin));
  }
  return settings;
}

}  // namespace plimsoll
