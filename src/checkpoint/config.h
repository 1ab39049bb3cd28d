#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace plimsoll {

// Typed access to one object of a JSON settings file. A null field counts as absent. A field of
// the wrong type, or a required one that is absent, throws an Error that names file and field.
class Config {
 public:
  static constexpr int64_t kLargestTextBytes = int64_t{32} << 20;

  // Both take Python's NaN and Infinity, which are an error only in a field that is read.
  static Config read(const std::filesystem::path& path);
  static Config parse(std::string_view text, std::string source);

  // What parse() takes.
  std::string text() const;

  bool has(std::string_view key) const;
  // For the few fields where null means "none" and absence means a default.
  bool is_null(std::string_view key) const;
  // A copy with one field changed.
  Config with_flag(std::string_view key, bool value) const;
  Config with_text(std::string_view key, std::string_view value) const;
  Config with_section(std::string_view key, const Config& value) const;
  // A copy with the fields of `overrides` in place of its own, as --hf-overrides asks. A section
  // such as text_config is changed field by field; any other value is replaced whole.
  Config overridden_by(const Config& overrides) const;
  bool has_section(std::string_view key) const;
  bool is_flag(std::string_view key) const;
  // The fields that are not null, sorted.
  std::vector<std::string> keys() const;

  // T is bool, int64_t, double, std::string, or a std::vector of one of the last three.
  // A list also accepts one bare value.
  template <typename T>
  std::optional<T> find(std::string_view key) const;
  template <typename T>
  T get(std::string_view key) const;
  template <typename T>
  T get_or(std::string_view key, T fallback) const {
    return find<T>(key).value_or(std::move(fallback));
  }

  // The strings of a list, which may be a list of lists. Empty if the field is absent.
  std::vector<std::string> strings_within(std::string_view key) const;

  // A whole number from 1 to 2^24, such as a width or a number of layers.
  int get_count(std::string_view key) const;
  int get_count_or(std::string_view key, int fallback) const;

  std::optional<Config> section(std::string_view key) const;

  // Throws "<file>: <path.to.key> <problem>".
  [[noreturn]] void reject(std::string_view key, std::string_view problem) const;

 private:
  // Not Json, whose objects take quadratic time to fill: an index has a key for every tensor.
  using Tree = nlohmann::json;

  Config(std::shared_ptr<const Tree> object, std::string source, std::string key_prefix);
  const Tree* field(std::string_view key) const;
  Config with_field(std::string_view key, const Tree& value) const;

  std::shared_ptr<const Tree> object_;
  std::string source_;
  std::string key_prefix_;
};

}  // namespace plimsoll
