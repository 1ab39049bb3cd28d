#include "server/repository/config_file.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>

#include "base/byte_size.h"
#include "base/files.h"
#include "base/saved_text.h"

namespace plimsoll {
namespace {

namespace protobuf = google::protobuf;

constexpr int64_t kMostConfigBytes = 256 * kKiB;

struct FirstError final : protobuf::io::ErrorCollector {
  void AddError(int line_index, int /*column*/, const std::string& text) override {
    if (!message.empty()) return;
    line = line_index + 1;
    message = text;
  }

  int line = 0;
  std::string message;
};

}  // namespace

ConfigPlace ConfigPlace::at(const std::string& field_name, int index) const {
  const protobuf::FieldDescriptor* const field = type_->FindFieldByName(field_name);
  PLIMSOLL_CHECK(field != nullptr);
  ConfigPlace place = *this;
  place.type_ = field->message_type();
  if (tree_ == nullptr) return place;
  if (!field->is_repeated()) index = -1;
  place.tree_ = tree_->GetTreeForNested(field, index);
  // A list in brackets has one location for all its elements.
  int line_index = tree_->GetLocation(field, index).line;
  while (line_index < 0 && index > 0) line_index = tree_->GetLocation(field, --index).line;
  if (line_index >= 0) place.line_ = line_index + 1;
  return place;
}

void ConfigPlace::refuse_formatted(fmt::string_view format, fmt::format_args args) const {
  fail_input("{}{}: {}", source_, line_ > 0 ? fmt::format(":{}", line_) : "",
             fmt::vformat(format, args));
}

ConfigFile::ConfigFile(const std::filesystem::path& model_folder,
                       const std::optional<std::string>& json)
    : source_(json ? "the config in the request" : (model_folder / "config.pbtxt").string()) {
  std::error_code missing;
  if (!json && !std::filesystem::exists(std::filesystem::symlink_status(source_, missing))) return;
  const auto bytes = json ? json->size() : std::filesystem::file_size(source_, missing);
  if (!missing && bytes > kMostConfigBytes) {
    top().refuse("it has {} bytes, but a config may have at most {}", bytes, kMostConfigBytes);
  }
  if (!json) {
    text_ = without_byte_order_mark(read_file(source_));
    parse_text();
  } else if (const auto status = protobuf::util::JsonStringToMessage(*json, &config_);
             !status.ok()) {
    top().refuse("{:.300}", std::string(status.message()));
  }
}

void ConfigFile::parse_text() {
  if (text_.find('\0') != std::string::npos)
    top().refuse("it contains a NUL byte; save it as UTF-8");
  FirstError error;
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.WriteLocationsTo(&tree_);
  if (parser.ParseFromString(text_, &config_)) return;
  ConfigPlace place = top();
  place.line_ = error.line;
  if (error.message.starts_with("Interpreting non ascii")) {
    place.refuse("a character is not ASCII: look for a no-break space or a curly quote");
  }
  place.refuse("{:.300}", error.message);
}

ConfigPlace ConfigFile::top() const {
  ConfigPlace place;
  place.source_ = source_;
  place.type_ = inference::ModelConfig::descriptor();
  place.tree_ = &tree_;
  return place;
}

ConfigPlace ConfigFile::at_key(std::string_view key) const {
  ConfigPlace place = top();
  if (const size_t at = text_.find(fmt::format("\"{}\"", key)); at != std::string::npos) {
    place.line_ = 1 + static_cast<int>(std::ranges::count(text_.substr(0, at), '\n'));
  }
  return place;
}

}  // namespace plimsoll
