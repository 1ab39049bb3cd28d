#include "text/tokenizer/definition.h"

#include <deque>
#include <fstream>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/json.h"
#include "base/saved_text.h"

namespace plimsoll::tokenizing {
namespace {

constexpr int64_t kMaxFileBytes = 256 * kMiB;
constexpr int64_t kMaxSettingsBytes = 256 * kKiB;
constexpr int64_t kBytesPerJsonValue = 128;
constexpr size_t kMaxTokenBytes = 16 * kKiB;

// Takes the parser's events. The vocabulary and the merges go straight into flat arrays, added
// tokens are read one at a time, and only the rest becomes a tree.
class Reader {
 public:
  explicit Reader(Definition& definition) : definition_(definition) {}

  void read(const std::filesystem::path& path) {
    parse(path);
    definition_.settings = parse_settings(document_);
    if (!has_vocabulary_) fail_input("model.vocab is missing or not an object");
    if (!has_merges_) fail_input("model.merges is missing or not a list");
    if (merges_came_first_) {
      // Reading twice is cheaper than keeping every merge as text until the vocabulary comes.
      is_second_pass_ = true;
      merges_came_first_ = false;
      settings_bytes_ = 0;
      parse(path);
    }
    definition_.merges.assign(merges_.begin(), merges_.end());
  }

  bool null() { return add_scalar(nullptr); }
  bool boolean(bool value) { return add_scalar(value); }
  bool number_integer(int64_t value) {
    if (table_ != Table::kVocabulary) return add_scalar(value);
    definition_.vocabulary.add(key_, value);
    return true;
  }
  bool number_unsigned(uint64_t value) {
    return number_integer(static_cast<int64_t>(std::min<uint64_t>(value, INT64_MAX)));
  }
  bool number_float(double value, const std::string&) { return add_scalar(value); }
  bool binary(Json::binary_t&) { return false; }

  bool string(std::string& value) {
    check_length(value);
    if (table_ == Table::kMerges) {
      table_depth_ == 1 ? add_joined_merge(value) : add_merge_half(value);
      return true;
    }
    if (table_ == Table::kNone) settings_bytes_ += static_cast<int64_t>(value.size());
    return add_scalar(value);
  }

  bool key(std::string& name) {
    check_length(name);
    key_ = name;
    return true;
  }

  bool start_object(size_t) { return open(Json::value_t::object); }
  bool start_array(size_t) { return open(Json::value_t::array); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool parse_error(size_t, const std::string&, const std::exception& error) {
    fail_input("it is not valid JSON: {}; mend it, or download it again",
               describe_json_error(error.what()));
  }

 private:
  enum class Table { kNone, kVocabulary, kMerges, kSkipped };

  void parse(const std::filesystem::path& path) {
    std::ifstream file(path, std::ios::binary);
    if (!file) fail_input("it cannot be opened: {}", std::generic_category().message(errno));
    Json::sax_parse(file, this);
  }

  static void check_length(const std::string& text) {
    if (text.size() <= kMaxTokenBytes) return;
    fail_input("it has a string of {} bytes, and the limit is {}", text.size(), kMaxTokenBytes);
  }

  [[noreturn]] void refuse_table_entry() const {
    if (table_ == Table::kVocabulary) fail_input("model.vocab has no whole number for '{}'", key_);
    fail_input("entry {} of model.merges is not a pair of tokens", merges_.size());
  }

  bool add_scalar(Json value) {
    if (table_ == Table::kSkipped) return true;
    if (table_ != Table::kNone) refuse_table_entry();
    add_to_tree(std::move(value));
    return true;
  }

  Json& add_to_tree(Json value) {
    settings_bytes_ += kBytesPerJsonValue + static_cast<int64_t>(key_.size());
    if (settings_bytes_ > kMaxSettingsBytes) {
      fail_input("its settings take more than {}", format_byte_size(kMaxSettingsBytes));
    }
    if (open_.empty()) return document_ = std::move(value);
    Json& parent = *open_.back();
    return parent.is_object() ? parent[key_] = std::move(value)
                              : parent.emplace_back(std::move(value));
  }

  Table table_starting_here(Json::value_t type) {
    if (open_.size() != 2 || section_ != "model" || !open_.back()->is_object()) return Table::kNone;
    if (key_ == "vocab") {
      // Other kinds of model have a list here. They are refused by name once that is known.
      if (is_second_pass_ || type != Json::value_t::object) return Table::kSkipped;
      if (has_vocabulary_) fail_input("model.vocab appears twice");
      return Table::kVocabulary;
    }
    if (key_ != "merges") return Table::kNone;
    if (type != Json::value_t::array) return Table::kSkipped;
    has_merges_ = true;
    merges_came_first_ = !has_vocabulary_;
    merges_.clear();
    return merges_came_first_ ? Table::kSkipped : Table::kMerges;
  }

  bool open(Json::value_t type) {
    if (open_.size() + table_depth_ >= kMaxJsonDepth) {
      fail_input("it nests more than {} levels deep", kMaxJsonDepth);
    }
    if (table_ != Table::kNone) {
      const bool is_pair =
          table_ == Table::kMerges && table_depth_ == 1 && type == Json::value_t::array;
      if (!is_pair && table_ != Table::kSkipped) refuse_table_entry();
      ++table_depth_;
      half_count_ = 0;
    } else if (table_ = table_starting_here(type); table_ != Table::kNone) {
      table_depth_ = 1;
    } else {
      if (open_.size() == 1) section_ = key_;
      if (open_.size() == 2) settings_bytes_before_entry_ = settings_bytes_;
      open_.push_back(&add_to_tree(Json(type)));
    }
    return true;
  }

  bool close() {
    if (table_ == Table::kNone) {
      open_.pop_back();
      if (open_.size() == 2 && section_ == "added_tokens" && open_.back()->is_array()) {
        take_added_token(open_.back()->get_ref<Json::array_t&>());
      }
    } else if (--table_depth_ == 0) {
      if (table_ == Table::kVocabulary) {
        definition_.vocabulary.build_index();
        has_vocabulary_ = true;
      }
      table_ = Table::kNone;
    } else if (table_ == Table::kMerges) {
      if (half_count_ != 2) refuse_table_entry();
      add_merge();
    }
    return true;
  }

  void take_added_token(Json::array_t& list) {
    if (!is_second_pass_) definition_.added_tokens.push_back(parse_added_token(list.back()));
    list.pop_back();
    settings_bytes_ = settings_bytes_before_entry_;
  }

  void add_merge_half(const std::string& half) {
    if (half_count_++ == 0) {
      joined_ = half;
      left_bytes_ = half.size();
    } else {
      joined_ += half;
    }
  }

  // The older spelling: both halves in one string, with a space between them.
  void add_joined_merge(const std::string& line) {
    if (line.starts_with("#version")) return;
    left_bytes_ = line.find(' ');
    if (left_bytes_ == std::string::npos || left_bytes_ != line.rfind(' ')) refuse_table_entry();
    joined_.assign(line).erase(left_bytes_, 1);
    add_merge();
  }

  void add_merge() {
    if (merges_.size() == HashIndex::kMaxPositions) {
      fail_input("it has more than {} merges", HashIndex::kMaxPositions);
    }
    const auto id_of = [&](std::string_view spelling) {
      if (const std::optional<TokenId> id = definition_.vocabulary.find(spelling)) return *id;
      fail_input("entry {} of model.merges needs the token '{}', which model.vocab lacks",
                 merges_.size(), spelling);
    };
    const std::string_view joined = joined_;
    merges_.push_back(
        {id_of(joined.substr(0, left_bytes_)), id_of(joined.substr(left_bytes_)), id_of(joined)});
  }

  Definition& definition_;
  bool has_vocabulary_ = false;
  bool has_merges_ = false;
  bool merges_came_first_ = false;
  bool is_second_pass_ = false;

  Json document_;
  std::vector<Json*> open_;
  std::string key_;
  std::string section_;
  int64_t settings_bytes_ = 0;
  int64_t settings_bytes_before_entry_ = 0;

  Table table_ = Table::kNone;
  size_t table_depth_ = 0;
  std::deque<Merge> merges_;  // grows without copying
  std::string joined_;
  size_t left_bytes_ = 0;
  int half_count_ = 0;
};

}  // namespace

Definition read_definition(const std::filesystem::path& tokenizer_json) {
  std::error_code error;
  const auto file_bytes = static_cast<int64_t>(std::filesystem::file_size(tokenizer_json, error));
  if (error) {
    fail(error == std::errc::no_such_file_or_directory ? ErrorKind::kNotFound
                                                       : ErrorKind::kInvalidInput,
         "it cannot be read: {}", error.message());
  }
  if (file_bytes > kMaxFileBytes) {
    fail_input("it has {}, and the limit is {}", format_byte_size(file_bytes),
               format_byte_size(kMaxFileBytes));
  }
  Definition definition;
  Reader(definition).read(tokenizer_json);
  return definition;
}

}  // namespace plimsoll::tokenizing
