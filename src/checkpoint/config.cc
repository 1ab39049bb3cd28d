#include "checkpoint/config.h"

#include <cmath>
#include <utility>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/json.h"
#include "base/saved_text.h"
#include "checkpoint/file.h"

namespace plimsoll {
namespace {

using Tree = nlohmann::json;

std::string_view non_finite_word_at(std::string_view text) {
  for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
    if (text.starts_with(word)) return word;
  }
  return {};
}

// Puts NaN and Infinity in quotes, so that the text parses, and bounds its depth.
std::string to_strict_json(std::string_view text, std::string_view source) {
  std::string strict;
  size_t copied = 0;
  int depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (in_string) {
      if (letter == '\\') ++at;
      in_string = letter != '"';
    } else if (letter == '"') {
      in_string = true;
    } else if (letter == ']' || letter == '}') {
      --depth;
    } else if ((letter == '[' || letter == '{') && ++depth > kMaxJsonDepth) {
      fail_input("{} nests more than {} levels deep at byte {}", source, kMaxJsonDepth, at);
    } else if (const std::string_view word = non_finite_word_at(text.substr(at)); !word.empty()) {
      strict += fmt::format("{}\"{}\"", text.substr(copied, at - copied), word);
      copied = at + word.size();
      at = copied - 1;
    }
  }
  strict += text.substr(copied);
  return strict;
}

std::string describe(const Tree& value) {
  constexpr size_t kLongestQuote = 80;
  std::string text = value.dump(-1, ' ', true, Tree::error_handler_t::replace);
  if (text.size() > kLongestQuote) text.replace(kLongestQuote, std::string::npos, "...");
  return text;
}

// How to read a T: what to call it in an error, and its value if the field is one.
template <typename T>
struct Field;

template <>
struct Field<bool> {
  static std::string expected() { return "true or false"; }
  static std::optional<bool> from(const Tree& value) {
    return value.is_boolean() ? std::optional(value.get<bool>()) : std::nullopt;
  }
};

template <>
struct Field<int64_t> {
  static std::string expected() { return "a whole number"; }
  static std::optional<int64_t> from(const Tree& value) {
    if (value.is_number_float()) {  // some writers spell 4096 as 4096.0
      const auto number = value.get<double>();
      if (number != std::floor(number) || std::abs(number) > 0x1p53) return std::nullopt;
      return static_cast<int64_t>(number);
    }
    if (value.is_number_unsigned() && !std::in_range<int64_t>(value.get<uint64_t>())) {
      return std::nullopt;
    }
    return value.is_number() ? std::optional(value.get<int64_t>()) : std::nullopt;
  }
};

template <>
struct Field<double> {
  static std::string expected() { return "a finite number"; }
  static std::optional<double> from(const Tree& value) {
    return value.is_number() ? std::optional(value.get<double>()) : std::nullopt;
  }
};

template <>
struct Field<std::string> {
  static std::string expected() { return "a string"; }
  static std::optional<std::string> from(const Tree& value) {
    return value.is_string() ? std::optional(value.get<std::string>()) : std::nullopt;
  }
};

template <typename Item>
struct Field<std::vector<Item>> {
  static std::string expected() { return Field<Item>::expected() + " or a list of them"; }
  static std::optional<std::vector<Item>> from(const Tree& value) {
    if (value.is_object()) return std::nullopt;
    std::vector<Item> items;
    for (const Tree& element : value) {  // a bare value iterates as a list of itself
      std::optional<Item> item = Field<Item>::from(element);
      if (!item) return std::nullopt;
      items.push_back(std::move(*item));
    }
    return items;
  }
};

// RoPE has two spellings. What an override says must win over both, and new scaling must not take
// the base with it.
void clear_rope_for(const Tree& overrides, Tree& object) {
  const bool sets_scaling =
      overrides.contains("rope_scaling") || overrides.contains("rope_parameters");
  if (!sets_scaling && !overrides.contains("rope_theta")) return;
  for (const char* const name : {"rope_parameters", "rope_scaling"}) {
    if (!object.contains(name) || !object[name].is_object()) continue;
    for (const char* const key : {"rope_theta", "partial_rotary_factor"}) {
      if (object[name].contains(key)) object[key] = object[name][key];
      object[name].erase(key);
    }
    if (sets_scaling) object.erase(name);
  }
}

void override_fields(const Tree& overrides, Tree& object) {
  clear_rope_for(overrides, object);
  for (const auto& [key, value] : overrides.get_ref<const Tree::object_t&>()) {
    Tree& target = object[key];
    const bool is_section = key.ends_with("_config") && key != "quantization_config";
    if (is_section && target.is_object() && value.is_object()) {
      override_fields(value, target);
    } else {
      target = value;
    }
  }
}

}  // namespace

Config::Config(std::shared_ptr<const Tree> object, std::string source, std::string key_prefix)
    : object_(std::move(object)), source_(std::move(source)), key_prefix_(std::move(key_prefix)) {}

Config Config::read(const std::filesystem::path& path) {
  const File file = File::open_to_read(path);
  const int64_t size_bytes = file.size_bytes();
  if (size_bytes > kLargestTextBytes) {
    fail_input("{} has {}, but a settings file may have at most {}", path.string(),
               format_byte_size(size_bytes), format_byte_size(kLargestTextBytes));
  }
  reject_git_lfs_pointer(file);
  return parse(file.read_text(0, size_bytes), path.string());
}

Config Config::parse(std::string_view text, std::string source) {
  auto tree = std::make_shared<Tree>();
  try {
    *tree = Tree::parse(to_strict_json(text, source));
  } catch (const Tree::exception& error) {
    fail_input("{} is not valid JSON: {}", source, describe_json_error(error.what()));
  }
  if (!tree->is_object()) fail_input("{} must be a JSON object, not {}", source, describe(*tree));
  return {std::move(tree), std::move(source), ""};
}

const Tree* Config::field(std::string_view key) const {
  const auto found = object_->find(std::string(key));
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

bool Config::has(std::string_view key) const {
  return field(key) != nullptr;
}

bool Config::has_section(std::string_view key) const {
  const Tree* value = field(key);
  return value != nullptr && value->is_object();
}

bool Config::is_null(std::string_view key) const {
  return !has(key) && object_->contains(std::string(key));
}

bool Config::is_flag(std::string_view key) const {
  const Tree* value = field(key);
  return value != nullptr && value->is_boolean();
}

std::string Config::text() const {
  return object_->dump(-1, ' ', false, Tree::error_handler_t::replace);
}

Config Config::with_flag(std::string_view key, bool value) const {
  return with_field(key, value);
}

Config Config::with_text(std::string_view key, std::string_view value) const {
  return with_field(key, value);
}

Config Config::with_section(std::string_view key, const Config& value) const {
  Config changed = with_field(key, *value.object_);
  changed.source_ = fmt::format("{} with {}", source_, value.source_);
  return changed;
}

Config Config::with_field(std::string_view key, const Tree& value) const {
  auto object = std::make_shared<Tree>(*object_);
  (*object)[std::string(key)] = value;
  return {std::move(object), source_, key_prefix_};
}

Config Config::overridden_by(const Config& overrides) const {
  auto object = std::make_shared<Tree>(*object_);
  override_fields(*overrides.object_, *object);
  return {std::move(object), fmt::format("{} with {}", source_, overrides.source_), key_prefix_};
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> keys;
  for (const auto& [key, value] : object_->get_ref<const Tree::object_t&>()) {
    if (!value.is_null()) keys.push_back(key);
  }
  return keys;
}

template <typename T>
std::optional<T> Config::find(std::string_view key) const {
  const Tree* value = field(key);
  if (value == nullptr) return std::nullopt;
  std::optional<T> typed = Field<T>::from(*value);
  if (!typed)
    reject(key, fmt::format("must be {}, not {}", Field<T>::expected(), describe(*value)));
  return typed;
}

template <typename T>
T Config::get(std::string_view key) const {
  std::optional<T> value = find<T>(key);
  if (!value) reject(key, "is missing");
  return std::move(*value);
}

#define PLIMSOLL_CONFIG_TYPE(T)                                      \
  template std::optional<T> Config::find<T>(std::string_view) const; \
  template T Config::get<T>(std::string_view) const
PLIMSOLL_CONFIG_TYPE(bool);
PLIMSOLL_CONFIG_TYPE(int64_t);
PLIMSOLL_CONFIG_TYPE(double);
PLIMSOLL_CONFIG_TYPE(std::string);
PLIMSOLL_CONFIG_TYPE(std::vector<int64_t>);
PLIMSOLL_CONFIG_TYPE(std::vector<double>);
PLIMSOLL_CONFIG_TYPE(std::vector<std::string>);
#undef PLIMSOLL_CONFIG_TYPE

std::vector<std::string> Config::strings_within(std::string_view key) const {
  std::vector<std::string> strings;
  const Tree* value = field(key);
  if (value == nullptr) return strings;
  for (const Tree& element : *value) {
    const auto inner = Field<std::vector<std::string>>::from(element);
    if (!inner) reject(key, "must hold strings or lists of them, not " + describe(element));
    strings.insert(strings.end(), inner->begin(), inner->end());
  }
  return strings;
}

int Config::get_count(std::string_view key) const {
  constexpr int64_t kLargestCount = int64_t{1} << 24;
  const auto count = get<int64_t>(key);
  if (count < 1 || count > kLargestCount) {
    reject(key, fmt::format("must be from 1 to {}, not {}", kLargestCount, count));
  }
  return static_cast<int>(count);
}

int Config::get_count_or(std::string_view key, int fallback) const {
  return has(key) ? get_count(key) : fallback;
}

std::optional<Config> Config::section(std::string_view key) const {
  const Tree* value = field(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_object()) reject(key, "must be an object, not " + describe(*value));
  return Config({object_, value}, source_, fmt::format("{}{}.", key_prefix_, key));
}

void Config::reject(std::string_view key, std::string_view problem) const {
  fail_input("{}: {}{} {}", source_, key_prefix_, key, problem);
}

}  // namespace plimsoll
