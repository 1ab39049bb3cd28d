#include "text/chat/template_files.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/saved_text.h"
#include "checkpoint/gguf/package.h"
#include "checkpoint/gguf/text_files.h"

namespace plimsoll {
namespace {

// Not the project's Json, which takes quadratic time over thousands of added tokens. This file
// never copies or prints one, so its depth does not matter.
using SortedJson = nlohmann::json;

bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

// An empty object if there is no such file.
SortedJson read_object(const std::filesystem::path& path) {
  if (!is_present(path)) return SortedJson::object();
  try {
    SortedJson object = SortedJson::parse(read_file(path));
    if (!object.is_object()) fail_input("{} must hold a JSON object", path.string());
    return object;
  } catch (const SortedJson::exception& error) {
    fail_input("{} is not valid JSON: {}", path.string(), describe_json_error(error.what()));
  }
}

const std::string* string_field(const SortedJson& object, const char* key) {
  const auto field = object.find(key);
  return field == object.end() ? nullptr : field->get_ptr<const std::string*>();
}

void read_special_tokens(const SortedJson& object, TemplateFiles& files) {
  for (const auto& [name, token] : object.get_ref<const SortedJson::object_t&>()) {
    if (!name.ends_with("_token")) continue;
    const std::string* text =
        token.is_string() ? token.get_ptr<const std::string*>() : string_field(token, "content");
    if (text) files.special_tokens[name] = *text;
  }
}

void read_inline_templates(const SortedJson& object, const std::filesystem::path& path,
                           TemplateFiles& files) {
  const auto field = object.find("chat_template");
  if (field == object.end() || field->is_null()) return;
  const auto add = [&](const std::string* name, const std::string* text) {
    if (!name || !text) {
      fail_input(
          "chat_template in {} must be a string, or a list of objects with a name and a "
          "template",
          path.string());
    }
    files.templates[*name] = {*text, path.string()};
  };
  if (field->is_array()) {
    for (const auto& item : *field) add(string_field(item, "name"), string_field(item, "template"));
  } else if (field->is_object()) {
    for (const auto& [name, text] : field->get_ref<const SortedJson::object_t&>()) {
      add(&name, text.get_ptr<const std::string*>());
    }
  } else {
    const std::string name = "default";
    add(&name, field->get_ptr<const std::string*>());
  }
}

void read_template_file(const std::filesystem::path& path, const char* name, TemplateFiles& files) {
  if (!is_present(path)) return;
  files.templates[name] = {with_unix_line_endings(read_file(path)), path.string()};
}

}  // namespace

TemplateFiles read_template_files(const std::filesystem::path& model_folder) {
  TemplateFiles files;
  if (gguf::is_package(model_folder)) {
    const auto config =
        SortedJson::parse(gguf::TextFiles::read(model_folder).tokenizer_config.text());
    read_special_tokens(config, files);
    read_inline_templates(config, model_folder, files);
    return files;
  }
  const std::filesystem::path config_path = model_folder / "tokenizer_config.json";
  const SortedJson config = read_object(config_path);
  read_special_tokens(config, files);
  for (const char* key : {"model_specific_special_tokens", "extra_special_tokens"}) {
    if (config.contains(key) && config[key].is_object()) read_special_tokens(config[key], files);
  }
  // `transformers` reads the older file only beside a config of the older form.
  if (!config.contains("added_tokens_decoder")) {
    read_special_tokens(read_object(model_folder / "special_tokens_map.json"), files);
  }

  read_template_file(model_folder / "chat_template.jinja", "default", files);
  read_template_file(model_folder / "additional_chat_templates/tool_use.jinja", "tool_use", files);
  if (files.templates.empty()) read_inline_templates(config, config_path, files);
  if (files.templates.empty()) {
    const std::filesystem::path path = model_folder / "chat_template.json";
    read_inline_templates(read_object(path), path, files);
  }
  return files;
}

}  // namespace plimsoll
