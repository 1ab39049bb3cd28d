#pragma once

#include <google/protobuf/text_format.h>
#include <model_config.pb.h>

#include <filesystem>
#include <optional>
#include <string>

#include "base/error.h"

namespace plimsoll {

// A field of a config, for errors. One that was not written has the line of what encloses it.
class ConfigPlace {
 public:
  ConfigPlace at(const std::string& field_name, int index = 0) const;

  template <typename... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) const {
    refuse_formatted(format, fmt::make_format_args(args...));
  }

 private:
  friend class ConfigFile;

  [[noreturn]] void refuse_formatted(fmt::string_view format, fmt::format_args args) const;

  std::string_view source_;
  const google::protobuf::Descriptor* type_ = nullptr;
  const google::protobuf::TextFormat::ParseInfoTree* tree_ = nullptr;
  int line_ = 0;  // 0: unknown
};

// A model's config as it was written, and where each field stands.
class ConfigFile {
 public:
  // From `json` if there is one, else from the folder's config.pbtxt, which may be missing.
  ConfigFile(const std::filesystem::path& model_folder, const std::optional<std::string>& json);

  const inference::ModelConfig& config() const { return config_; }

  // Places point into this.
  ConfigPlace top() const;
  ConfigPlace at(const std::string& field_name, int index = 0) const {
    return top().at(field_name, index);
  }
  // For an entry of a map, whose order the parser forgets.
  ConfigPlace at_key(std::string_view key) const;

 private:
  void parse_text();

  std::string source_;
  std::string text_;
  inference::ModelConfig config_;
  google::protobuf::TextFormat::ParseInfoTree tree_;
};

}  // namespace plimsoll
