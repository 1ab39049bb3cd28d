#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace plimsoll {

struct TemplateSource {
  std::string text;
  std::string file;  // for error messages
};

// What a model's folder says about chats.
struct TemplateFiles {
  std::map<std::string, TemplateSource> templates;    // a lone template is named "default"
  std::map<std::string, std::string> special_tokens;  // by variable, such as "bos_token"
};

TemplateFiles read_template_files(const std::filesystem::path& model_folder);

}  // namespace plimsoll
