#include "cli/flags/flag_values.h"

#include <cctype>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <optional>

#include "base/ascii.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/files.h"
#include "base/json.h"

namespace plimsoll {
namespace {

template <typename Number>
std::optional<Number> read_whole_text(std::string_view text) {
  Number number{};
  const char* const end = text.data() + text.size();
  const auto [rest, status] = std::from_chars(text.data(), end, number);
  if (status != std::errc() || rest != end) return std::nullopt;
  return number;
}

double suffix_factor(std::string_view text) {
  if (text.ends_with('k')) return 1e3;
  if (text.ends_with('m')) return 1e6;
  if (text.ends_with('K')) return kKiB;
  if (text.ends_with('M')) return kMiB;
  return 1;
}

std::optional<bool> read_switch(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return std::nullopt;
}

Json read_object(std::string_view text) {
  Json object = parse_json(text, "the value");
  if (!object.is_object()) fail_input(R"(the value must be a JSON object, such as '{{"key": 1}}')");
  return object;
}

}  // namespace

int parse_count(std::string_view text, int lowest, int highest) {
  const std::optional<int> count = read_whole_text<int>(text);
  if (!count || *count < lowest || *count > highest) {
    fail_input("'{}' is not a whole number from {} to {}", text, lowest, highest);
  }
  return *count;
}

int parse_token_count(std::string_view text, int lowest, int highest) {
  const double factor = suffix_factor(text);
  const std::string_view digits = factor == 1 ? text : text.substr(0, text.size() - 1);
  const double count = read_whole_text<double>(digits).value_or(NAN) * factor;
  if (!(count >= lowest && count <= highest) || std::abs(count - std::round(count)) > 1e-6) {
    fail_input("'{}' is not a whole number from {} to {} (8k is 8000, 8K is 8192)", text, lowest,
               highest);
  }
  return static_cast<int>(std::lround(count));
}

double parse_number(std::string_view text, double lowest, double highest) {
  const double number = read_whole_text<double>(text).value_or(NAN);
  if (!(number >= lowest && number <= highest)) {
    fail_input("'{}' is not a number from {} to {}", text, lowest, highest);
  }
  return number;
}

double parse_share(std::string_view text) {
  const bool is_percentage = text.ends_with('%');
  const std::string_view digits =
      is_percentage ? text.substr(0, text.find_last_not_of(" %") + 1) : text;
  const double share = read_whole_text<double>(digits).value_or(NAN) / (is_percentage ? 100 : 1);
  if (!(share >= 0.001 && share <= 1)) {
    fail_input("'{}' is not a share from 0.001 to 1, or from 0.1% to 100%", text);
  }
  return share;
}

int64_t parse_gibibytes(std::string_view text, int highest) {
  if (!read_whole_text<double>(text)) return parse_size(text, 0, highest * kGiB);
  return static_cast<int64_t>(parse_number(text, 0, highest) * kGiB);
}

int64_t parse_size(std::string_view text, int64_t lowest_bytes, int64_t highest_bytes) {
  const int64_t bytes = parse_byte_size(text);
  if (bytes < lowest_bytes || bytes > highest_bytes) {
    fail_input("'{}' is {}: give a size from {} to {}, with its unit", text,
               format_byte_size(bytes), format_byte_size(lowest_bytes),
               format_byte_size(highest_bytes));
  }
  return bytes;
}

uint64_t parse_seed(std::string_view text) {
  const std::optional<uint64_t> seed = read_whole_text<uint64_t>(text);
  if (!seed) fail_input("'{}' is not a whole number from 0 to {}", text, UINT64_MAX);
  return *seed;
}

std::string with_vllms_unit(const std::string& size) {
  const bool is_decimal = !size.empty() && size.find_last_of("kmgt") == size.size() - 1;
  return is_decimal ? size + "b" : size;
}

std::string parse_name(const std::string& text) {
  if (text.empty()) fail_input("the value is empty");
  return text;
}

bool is_switch_word(std::string_view text) {
  return read_switch(text).has_value();
}

bool parse_switch(std::string_view text) {
  const std::optional<bool> is_on = read_switch(text);
  if (!is_on) fail_input("'{}' is not true or false", text);
  return *is_on;
}

std::string parse_json_object(std::string_view text) {
  return dump_json(read_object(text));
}

std::vector<std::pair<std::string, std::string>> parse_json_fields(std::string_view text) {
  const Json object = read_object(text);
  std::vector<std::pair<std::string, std::string>> fields;
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    if (value.is_null()) continue;
    fields.emplace_back(key, value.is_string() ? value.get<std::string>() : dump_json(value));
  }
  return fields;
}

std::vector<std::string> parse_string_list(const std::vector<std::string>& words) {
  std::vector<std::string> items;
  for (const std::string& word : words) {
    if (!word.starts_with('[')) {
      items.push_back(parse_name(word));
      continue;
    }
    for (const Json& item : parse_json(word, "the value")) {
      if (!item.is_string()) fail_input("{} is not a string", dump_json(item));
      items.push_back(item.get<std::string>());
    }
  }
  return items;
}

std::string parse_chat_template(const std::string& text) {
  constexpr uintmax_t kLargestFileBytes = kMiB;
  std::error_code no_such_file;
  const uintmax_t file_bytes = std::filesystem::file_size(text, no_such_file);
  if (!no_such_file) {
    if (file_bytes > kLargestFileBytes) {
      fail_input("{} has {} bytes, and a template may have {}", text, file_bytes,
                 kLargestFileBytes);
    }
    return read_file(text);
  }
  // A mistyped path would otherwise become every prompt.
  if (text.find('{') == std::string::npos) {
    fail_input("'{}' is neither a file nor a Jinja template", text);
  }
  return text;
}

}  // namespace plimsoll
