#include "server/prompt_fields.h"

#include <utility>

#include "base/json.h"
#include "server/api_error.h"

namespace plimsoll {
namespace {

constexpr size_t kMaxRoleBytes = 64;

Prompt to_prompt(Json& value, std::string_view field, int vocabulary_size) {
  if (value.is_string()) return take_string(value, field);
  if (!value.is_array()) refuse_type(value, field, "a string or an array of token ids");
  if (value.empty()) refuse_field(field, "must not be empty");
  return to_token_ids(value, field, vocabulary_size);
}

std::string take_part_text(Json& part, std::string path) {
  if (part.is_string()) return take_string(part, path);
  Fields fields(part, path);
  const std::string type = take_string(fields.require("type"), fields.path_of("type"));
  if (type != "text" && type != "refusal") {
    refuse_field(path, fmt::format("has the type '{:.40}', which is not supported: only text "
                                   "parts are read",
                                   type));
  }
  return take_string(fields.require(type), fields.path_of(type));
}

std::string join_parts(Json& parts, std::string_view field) {
  std::vector<std::string> texts;
  texts.reserve(parts.size());
  size_t bytes = 0;
  for (Json& part : parts) {
    texts.push_back(take_part_text(part, fmt::format("{}[{}]", field, texts.size())));
    bytes += texts.back().size() + 1;
  }
  std::string joined;
  joined.reserve(bytes);
  for (const std::string& text : texts) joined.append(text).append("\n");
  if (!joined.empty()) joined.pop_back();
  return joined;
}

// Leaves the content as one string, and returns that.
const std::string& flatten_message(Json& message, std::string path) {
  Fields fields(message, std::move(path));
  const Json& role = fields.require("role");
  if (!role.is_string()) refuse_type(role, fields.path_of("role"), "a string");
  if (role.get_ref<const std::string&>().size() > kMaxRoleBytes) {
    refuse_field(fields.path_of("role"), fmt::format("is longer than {} bytes", kMaxRoleBytes));
  }
  Json* content = role == "assistant" ? fields.find("content") : &fields.require("content");
  if (content == nullptr) {
    content = &(message["content"] = "");
  } else if (content->is_array()) {
    *content = join_parts(*content, fields.path_of("content"));
  } else if (!content->is_string()) {
    refuse_type(*content, fields.path_of("content"), "a string or an array of parts");
  }
  return content->get_ref<const std::string&>();
}

void read_template_switches(Fields& fields, Chat& chat) {
  chat.continue_final_message = fields.boolean("continue_final_message").value_or(false);
  chat.add_generation_prompt =
      fields.boolean("add_generation_prompt").value_or(!chat.continue_final_message);
  if (chat.continue_final_message && chat.add_generation_prompt) {
    refuse_field("continue_final_message", "needs 'add_generation_prompt' to be false");
  }
  if (Json* variables = fields.find("chat_template_kwargs")) {
    if (!variables->is_object()) refuse_type(*variables, "chat_template_kwargs", "an object");
    chat.variables = std::make_shared<const Json>(std::move(*variables));
  }
}

}  // namespace

std::vector<Prompt> read_prompts(Fields& fields, int vocabulary_size) {
  Json& value = fields.require("prompt");
  std::vector<Prompt> prompts;
  if (!value.is_array() || value.empty() || value.front().is_number()) {
    prompts.push_back(to_prompt(value, "prompt", vocabulary_size));
    return prompts;
  }
  if (std::cmp_greater(value.size(), kMaxChoices)) {
    refuse_field("prompt", fmt::format("holds {} prompts, but a request may have at most {}; "
                                       "split it",
                                       value.size(), kMaxChoices));
  }
  prompts.reserve(value.size());
  for (Json& item : value) {
    prompts.push_back(to_prompt(item, fmt::format("prompt[{}]", prompts.size()), vocabulary_size));
  }
  return prompts;
}

Chat read_chat(Fields& fields) {
  Json& messages = fields.require("messages");
  if (!messages.is_array()) refuse_type(messages, "messages", "an array");
  if (messages.empty()) refuse_field("messages", "must not be empty");
  Chat chat;
  std::string_view last_content;
  for (size_t at = 0; at < messages.size(); ++at) {
    last_content = flatten_message(messages[at], fmt::format("messages[{}]", at));
    chat.content_bytes += std::ssize(last_content);
  }
  read_template_switches(fields, chat);

  const auto& last_role = messages.back().at("role").get_ref<const std::string&>();
  chat.reply_role = chat.add_generation_prompt ? "assistant" : last_role;
  if (chat.reply_role == last_role) chat.echo_text = last_content;
  chat.messages = std::make_shared<const Json>(std::move(messages));
  return chat;
}

}  // namespace plimsoll
