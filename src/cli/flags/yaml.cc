#include "cli/flags/yaml.h"

#include <yaml.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <new>
#include <span>

#include "base/ascii.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/files.h"

namespace plimsoll {
namespace {

constexpr int64_t kLargestFileBytes = 256 * kKiB;
// Aliases can make a small file stand for a huge value.
constexpr int64_t kLargestExpandedBytes = 4 * kMiB;
constexpr int64_t kBytesPerNode = 256;

std::string text_of(const yaml_node_t& scalar) {
  return {reinterpret_cast<const char*>(scalar.data.scalar.value), scalar.data.scalar.length};
}

template <typename Number>
bool read_number(std::string_view text, Number& number) {
  const char* const end = text.data() + text.size();
  const auto [rest, status] = std::from_chars(text.data(), end, number);
  return status == std::errc() && rest == end && std::isfinite(static_cast<double>(number));
}

Json typed_scalar(const yaml_node_t& scalar) {
  const std::string text = text_of(scalar);
  if (scalar.data.scalar.style != YAML_PLAIN_SCALAR_STYLE) return text;
  std::string word = lower_case(text);
  if (word.empty() || word == "~" || word == "null") return nullptr;
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  std::erase(word, '_');
  if (word.starts_with('+')) word.erase(0, 1);
  if (int64_t whole = 0; read_number(word, whole)) return whole;
  if (double real = 0; read_number(word, real)) return real;
  return text;
}

class YamlFile {
 public:
  YamlFile(std::string path, std::string text) : path_(std::move(path)), text_(std::move(text)) {
    if (yaml_parser_initialize(&parser_) == 0) throw std::bad_alloc();
    yaml_parser_set_input_string(&parser_, reinterpret_cast<const unsigned char*>(text_.data()),
                                 text_.size());
  }
  YamlFile(const YamlFile&) = delete;
  YamlFile& operator=(const YamlFile&) = delete;
  ~YamlFile() {
    yaml_document_delete(&document_);
    yaml_parser_delete(&parser_);
  }

  std::vector<YamlEntry> read_entries() {
    std::vector<YamlEntry> entries;
    while (const yaml_node_t* root = load_next_document()) {
      if (convert(*root, 0).is_null()) continue;
      if (!entries.empty()) reject(*root, "a second document begins, but only one can be read");
      if (root->type != YAML_MAPPING_NODE) {
        reject(*root, "each line must be a flag's name, a colon, a space and a value");
      }
      for (const auto& [key, value] : pairs_of(*root, 0)) {
        entries.push_back(
            {text_of(*key), key->start_mark.line + 1, convert(*value, 1), words_of(*value)});
      }
    }
    return entries;
  }

 private:
  using Pairs = std::vector<std::pair<const yaml_node_t*, const yaml_node_t*>>;

  const yaml_node_t* load_next_document() {
    yaml_document_delete(&document_);
    if (yaml_parser_load(&parser_, &document_) != 0) return yaml_document_get_root_node(&document_);
    const char* const problem = parser_.problem != nullptr ? parser_.problem : "out of memory";
    if (parser_.error == YAML_READER_ERROR) {
      fail_input("{}: {} at byte {}; save it as UTF-8", path_, problem, parser_.problem_offset);
    }
    // Neither shows in an editor.
    const char* const hint =
        text_.find('\t') != std::string::npos         ? "; indent with spaces, not tabs"
        : text_.find("\xc2\xa0") != std::string::npos ? "; the file has a no-break space"
                                                      : "";
    fail_input("{}, line {}: this is not valid YAML: {}{}", path_, parser_.problem_mark.line + 1,
               problem, hint);
  }

  [[noreturn]] void reject(const yaml_node_t& node, std::string_view problem) const {
    fail_input("{}, line {}: {}", path_, node.start_mark.line + 1, problem);
  }

  void count(const yaml_node_t& node, int depth) {
    expanded_bytes_ += kBytesPerNode;
    if (node.type == YAML_SCALAR_NODE)
      expanded_bytes_ += static_cast<int64_t>(node.data.scalar.length);
    if (depth > kMaxJsonDepth) reject(node, "values nest too deeply");
    if (expanded_bytes_ > kLargestExpandedBytes) reject(node, "there are too many values");
  }

  std::vector<const yaml_node_t*> items_of(const yaml_node_t& node) {
    if (node.type != YAML_SEQUENCE_NODE) return {&node};
    std::vector<const yaml_node_t*> items;
    for (const int item : std::span(node.data.sequence.items.start, node.data.sequence.items.top)) {
      items.push_back(yaml_document_get_node(&document_, item));
    }
    return items;
  }

  // With those that `<<` merges in, unless the mapping has their keys already.
  Pairs pairs_of(const yaml_node_t& mapping, int depth) {
    count(mapping, depth);
    if (mapping.type != YAML_MAPPING_NODE) reject(mapping, "<< takes only mappings");
    Pairs pairs;
    Pairs merged;
    for (const auto& pair :
         std::span(mapping.data.mapping.pairs.start, mapping.data.mapping.pairs.top)) {
      const yaml_node_t* key = yaml_document_get_node(&document_, pair.key);
      const yaml_node_t* value = yaml_document_get_node(&document_, pair.value);
      count(*key, depth);
      if (key->type != YAML_SCALAR_NODE) reject(*key, "a key must be plain text");
      if (text_of(*key) != "<<") {
        pairs.emplace_back(key, value);
        continue;
      }
      for (const yaml_node_t* other : items_of(*value)) {
        std::ranges::copy(pairs_of(*other, depth + 1), std::back_inserter(merged));
      }
    }
    for (const auto& pair : merged) {
      const auto has_key = [&](const auto& own) {
        return text_of(*own.first) == text_of(*pair.first);
      };
      if (std::ranges::none_of(pairs, has_key)) pairs.push_back(pair);
    }
    return pairs;
  }

  Json convert(const yaml_node_t& node, int depth) {
    count(node, depth);
    if (node.type == YAML_SCALAR_NODE) return typed_scalar(node);
    Json value = node.type == YAML_SEQUENCE_NODE ? Json::array() : Json::object();
    if (value.is_array()) {
      for (const yaml_node_t* item : items_of(node)) value.push_back(convert(*item, depth + 1));
    } else {
      for (const auto& [key, item] : pairs_of(node, depth)) {
        value[text_of(*key)] = convert(*item, depth + 1);
      }
    }
    return value;
  }

  std::vector<std::string> words_of(const yaml_node_t& node) {
    std::vector<std::string> words;
    for (const yaml_node_t* item : items_of(node)) {
      words.push_back(item->type == YAML_SCALAR_NODE ? text_of(*item)
                                                     : dump_json(convert(*item, 1)));
    }
    return words;
  }

  std::string path_;
  std::string text_;
  yaml_parser_t parser_{};
  yaml_document_t document_{};
  int64_t expanded_bytes_ = 0;
};

}  // namespace

std::vector<YamlEntry> read_yaml_file(const std::string& path) {
  std::error_code has_no_size;  // a pipe
  const uintmax_t file_bytes = std::filesystem::file_size(path, has_no_size);
  if (!has_no_size && file_bytes > kLargestFileBytes) {
    fail_input("{} has {} bytes, and a file of flags may have {}", path, file_bytes,
               kLargestFileBytes);
  }
  return YamlFile(path, read_file(path)).read_entries();
}

}  // namespace plimsoll
