#include "base/json.h"

#include <unordered_map>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "base/json_strings.h"
#include "base/saved_text.h"

namespace plimsoll {
namespace {

// Builds a Json from the parser's events. The library's own builder searches an object for every
// key that it adds, so one request with many keys could hold a thread for minutes.
class JsonBuilder {
 public:
  JsonBuilder(std::string_view source, std::span<const PlainString> skipped)
      : source_(source), skipped_(skipped) {}

  Json take_result() { return std::move(result_); }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*spelling*/) { return add(value); }
  bool string(std::string& value) { return add(whole(value)); }
  bool binary(Json::binary_t& value) { return add(std::move(value)); }
  bool start_array(size_t /*size*/) { return open(); }
  bool start_object(size_t /*size*/) { return open(); }

  bool key(std::string& name) {
    open_.back().keys.push_back(whole(name));
    return true;
  }

  bool end_array() { return add(close().values); }

  // A repeated key keeps its first place and takes its last value.
  bool end_object() {
    Container container = close();
    Json::object_t members;
    members.reserve(container.keys.size());  // so that the views of its keys stay valid
    std::unordered_map<std::string_view, Json*> slots;
    for (size_t at = 0; at < container.keys.size(); ++at) {
      if (const auto slot = slots.find(container.keys[at]); slot != slots.end()) {
        *slot->second = std::move(container.values[at]);
      } else {
        members.emplace_back(std::move(container.keys[at]), std::move(container.values[at]));
        slots.emplace(members.back().first, &members.back().second);
      }
    }
    return add(std::move(members));
  }

  bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& error) {
    const std::string description = describe_json_error(error.what());
    std::string_view detail = description;
    std::string place;
    if (skipped_bytes_ > 0 && detail.starts_with("parse error at")) {
      // The library's line and column leave out what it was led past.
      detail.remove_prefix(detail.find(':'));
      place = fmt::format("parse error at byte {}", position + skipped_bytes_);
    }
    fail_input("{} is not valid JSON: {}{}", source_, place, detail);
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  std::string whole(std::string& parsed) {
    const size_t ordinal = string_count_++;
    if (skipped_.empty() || skipped_.front().ordinal != ordinal) return std::move(parsed);
    const std::string_view contents = skipped_.front().contents;
    skipped_ = skipped_.subspan(1);
    skipped_bytes_ += contents.size();
    return std::string(contents);
  }

  bool open() {
    if (std::ssize(open_) == kMaxJsonDepth) {
      fail_input("{} nests more than {} levels deep", source_, kMaxJsonDepth);
    }
    open_.emplace_back();
    return true;
  }

  Container close() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  bool add(Json value) {
    (open_.empty() ? result_ : open_.back().values.emplace_back()) = std::move(value);
    return true;
  }

  std::string_view source_;
  std::span<const PlainString> skipped_;  // those still to come
  size_t skipped_bytes_ = 0;              // of those that have come
  size_t string_count_ = 0;
  std::vector<Container> open_;
  Json result_;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view source) {
  const std::vector<PlainString> plain_strings = find_plain_strings(text);
  JsonBuilder builder(source, plain_strings);
  Json::sax_parse(SkippingIterator(text.data(), plain_strings),
                  SkippingIterator(text.data() + text.size(), {}), &builder);
  return builder.take_result();
}

Json read_json_file(const std::filesystem::path& path) {
  return parse_json(read_file(path), path.string());
}

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace plimsoll
