#include "text/chat/chat_variables.h"

#include <algorithm>
#include <array>
#include <limits>

#include "base/error.h"
#include "base/json.h"

namespace plimsoll {
namespace {

using jinja::Origin;
using jinja::Value;

// Some templates spell a special token with the role, as in '<|' + role + '|>'.
constexpr std::array<std::string_view, 8> kStandardRoles = {
    "system", "developer", "user", "assistant", "tool", "function", "ipython", "observation"};

bool is_standard_role(const Json& role) {
  return role.is_string() && std::ranges::count(kStandardRoles, role.get_ref<const std::string&>());
}

bool is_given(const Json* json) {
  return json != nullptr && !json->is_null();
}

class Converter {
 public:
  // `continued` is the string, if any, that gets the continuation marker.
  Converter(jinja::Budget& budget, const Json* continued)
      : budget_(budget), continued_(continued) {}

  // With `holds_messages`, the objects one level down are messages.
  Value convert(const Json& json, bool holds_messages = false, int depth = 0) {
    if (depth > kMaxJsonDepth) fail_input("the chat nests more than {} levels deep", kMaxJsonDepth);
    if (json.is_string()) return convert_string(json);
    if (json.is_object()) return convert_object(json, holds_messages, depth);
    if (json.is_array()) {
      jinja::List items(budget_);
      items.reserve(json.size());
      for (const Json& item : json) items.push_back(convert(item, holds_messages, depth + 1));
      return Value::list(std::move(items));
    }
    if (json.is_boolean()) return Value::boolean(json.get<bool>());
    if (!json.is_number()) return Value::none();
    const bool is_too_large =
        json.is_number_unsigned() && json.get<uint64_t>() > std::numeric_limits<int64_t>::max();
    if (json.is_number_float() || is_too_large) return Value::real(json.get<double>());
    return Value::integer(json.get<int64_t>());
  }

 private:
  Value convert_string(const Json& json) {
    const auto& bytes = json.get_ref<const std::string&>();
    const std::string_view marker = &json == continued_ ? kContinuationMarker : "";
    jinja::Text text(budget_);
    text.reserve(bytes.size() + marker.size());
    text.append(bytes, Origin::kCaller);
    text.append(marker, Origin::kCaller);
    return Value(std::move(text));
  }

  Value convert_object(const Json& json, bool is_message, int depth) {
    jinja::Dict entries(budget_);
    entries.reserve(json.size());
    for (const auto& [key, field] : json.get_ref<const Json::object_t&>()) {
      const bool is_trusted = is_message && key == "role" && is_standard_role(field);
      entries.push_back({Value::string(budget_, key, Origin::kCaller),
                         is_trusted ? Value::string(budget_, field.get_ref<const std::string&>())
                                    : convert(field, false, depth + 1)});
    }
    return Value::dict(std::move(entries));
  }

  jinja::Budget& budget_;
  const Json* continued_;
};

void check_shapes(const Json& messages, const ChatRenderOptions& options) {
  const auto is_array_of_objects = [](const Json& json) {
    return json.is_array() &&
           std::all_of(json.begin(), json.end(), [](const Json& item) { return item.is_object(); });
  };
  if (!is_array_of_objects(messages)) fail_input("messages must be an array of objects");
  if (messages.empty()) fail_input("messages is empty; a chat needs at least one message");
  if (is_given(options.tools) && !is_array_of_objects(*options.tools)) {
    fail_input("tools must be an array of objects");
  }
  if (options.continue_final_message && options.add_generation_prompt) {
    fail_input("continue_final_message and add_generation_prompt are both set; turn one off");
  }
  if (is_given(options.variables)) check_template_variables(*options.variables);
}

const Json& find_text_to_continue(const Json& message) {
  const auto content = message.find("content");
  if (content != message.end() && content->is_string()) return *content;
  if (content != message.end() && content->is_array()) {
    for (auto part = content->rbegin(); part != content->rend(); ++part) {
      const auto text = part->find("text");
      if (text != part->end() && text->is_string()) return *text;
    }
  }
  fail_input("continue_final_message is set, but the final message has no text to continue");
}

}  // namespace

void check_template_variables(const Json& variables) {
  if (!variables.is_object()) fail_input("template variables must be an object");
  for (const char* name : {"messages", "tools", "add_generation_prompt"}) {
    if (variables.contains(name)) {
      fail_input("'{}' cannot be a template variable; set it in the request itself", name);
    }
  }
}

ChatVariables make_chat_variables(jinja::Budget& budget, const Json& messages,
                                  const ChatRenderOptions& options, const Json& default_variables,
                                  const std::map<std::string, std::string>& special_tokens) {
  check_shapes(messages, options);
  ChatVariables chat{.variables = jinja::Dict(budget), .has_tools = is_given(options.tools)};
  const Json* continued = nullptr;
  if (options.continue_final_message) {
    continued = &find_text_to_continue(messages.back());
    chat.continued_text = continued->get_ref<const std::string&>();
  }
  Converter converter(budget, continued);
  const auto add = [&](std::string_view name, const Value& value) {
    chat.variables.push_back({Value::string(budget, name), value});
  };
  // Of two variables with one name, the first counts.
  add("messages", converter.convert(messages, true));
  add("tools", chat.has_tools ? converter.convert(*options.tools) : Value::none());
  add("add_generation_prompt", Value::boolean(options.add_generation_prompt));
  for (const Json* variables : {options.variables, &default_variables}) {
    if (!is_given(variables) || variables->empty()) continue;
    const Value extra = converter.convert(*variables);
    for (const jinja::Entry& entry : extra.entries()) chat.variables.push_back(entry);
  }
  add("documents", Value::none());
  for (const auto& [name, token] : special_tokens) add(name, Value::string(budget, token));
  return chat;
}

}  // namespace plimsoll
