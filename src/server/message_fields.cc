#include "server/message_fields.h"

#include <algorithm>
#include <utility>

#include "base/json.h"
#include "base/spelling.h"
#include "server/common/api_error.h"
#include "server/image_fields.h"
#include "server/unsupported_fields.h"

namespace plimsoll {
namespace {

constexpr size_t kMaxRoleBytes = 64;
constexpr std::string_view kRoles[] = {"system",    "developer", "user",
                                       "assistant", "tool",      "function"};
// Cache hints, and what clients leave in a reply that they send back.
constexpr std::string_view kHarmless[] = {"cache_control", "prompt_cache_breakpoint", "annotations",
                                          "parsed", "provider_specific_fields"};

std::string join_lines(const std::vector<std::string>& lines) {
  size_t bytes = 0;
  for (const std::string& line : lines) bytes += line.size() + 1;
  std::string joined;
  joined.reserve(bytes);
  for (const std::string& line : lines) joined.append(line).append("\n");
  if (!joined.empty()) joined.pop_back();
  return joined;
}

// Reads one message, and gathers what its members say.
class MessageReader {
 public:
  MessageReader(Json& message, std::string path, const ChatStyle& style, Reading& reading)
      : message_(message), fields_(message, std::move(path)), style_(style), reading_(reading) {}

  Json read() && {
    const std::string& role = fields_.require_text("role");
    check_role(role);
    read_content(role == "assistant" || role == "tool" || role == "function");
    read_reasoning();
    read_calls();
    if (!calls_.empty() && role != "assistant") {
      refuse_field(fields_.path_of("tool_calls"), "belongs only in an assistant's message");
    }
    for (const std::string_view name : {"name", "tool_call_id"}) {
      if (fields_.find(name) != nullptr) fields_.require_text(name);
    }
    refuse_unless_harmless(fields_, "audio", "[]", "only text and images are read");
    refuse_unless_harmless(fields_, "images", "[[]]",
                           "put each into 'content', as an image_url part");
    for (const std::string_view name : kHarmless) fields_.accept(name);
    for (const std::string_view name : fields_.unread()) {
      if (is_the_templates_own(name)) fields_.accept(name);
    }
    fields_.finish(reading_.ignored);
    return rebuild(role_for_template(role));
  }

 private:
  // A word that is all but one of ours is more likely a slip, and the template's by chance.
  bool is_the_templates_own(std::string_view name) const {
    constexpr std::string_view kOurs[] = {"content", "tool_calls"};
    return style_.mentions(name) && !near_miss(name, kOurs);
  }

  void check_role(const std::string& role) const {
    if (std::ranges::count(kRoles, role) > 0) return;
    const std::string field = fields_.path_of("role");
    if (role.size() > kMaxRoleBytes) {
      refuse_field(field, fmt::format("is longer than {} bytes", kMaxRoleBytes));
    }
    if (const std::optional<std::string_view> meant = near_miss(role, kRoles)) {
      refuse_field(field, fmt::format("is '{}'; did you mean '{}'?", role, *meant));
    }
    if (!style_.shows_any_role() && !style_.mentions(role)) {
      refuse_field(field, fmt::format("is '{}', which the chat template does not know; use system, "
                                      "user, assistant or tool",
                                      role));
    }
  }

  std::string role_for_template(const std::string& role) const {
    if (role == "developer" && !style_.mentions(role)) return "system";
    return role == "function" ? "tool" : role;
  }

  void read_content(bool may_be_absent) {
    Json* content = may_be_absent ? fields_.find("content") : &fields_.require("content");
    const std::string field = fields_.path_of("content");
    if (content != nullptr && content->is_array()) {
      texts_.reserve(content->size());
      for (size_t at = 0; at < content->size(); ++at) {
        read_part((*content)[at], fmt::format("{}[{}]", field, at));
      }
    } else if (content != nullptr) {
      if (!content->is_string()) refuse_type(*content, field, "a string or an array of parts");
      texts_.push_back(take_string(*content, field));
    }
    if (std::string refusal = fields_.string("refusal").value_or(""); !refusal.empty()) {
      texts_.push_back(std::move(refusal));
    }
  }

  void read_part(Json& part, const std::string& path) {
    if (part.is_string()) {
      texts_.push_back(take_string(part, path));
      return;
    }
    Fields fields(part, path);
    // As in vLLM, an image may go without its type.
    const bool is_bare_image =
        fields.peek("type") == nullptr && fields.peek("image_url") != nullptr;
    if (is_bare_image || is_image_type(fields.require_text("type"), path)) {
      read_image_part(fields, path, reading_);
      texts_before_images_.push_back(texts_.size());
    } else {
      read_text_part(fields, path);
    }
    for (const std::string_view harmless : kHarmless) fields.accept(harmless);
    fields.finish(reading_.ignored);
  }

  void read_text_part(Fields& fields, const std::string& path) {
    const std::string& type = fields.require_text("type");
    const bool is_text = type == "text" || type == "input_text" || type == "output_text";
    if (!is_text && type != "refusal" && type != "thinking") {
      refuse_field(path, fmt::format("has the type '{:.40}', which is not supported: only text "
                                     "and image_url parts are read",
                                     type));
    }
    const std::string_view name = is_text ? "text" : std::string_view(type);
    (type == "thinking" ? thoughts_ : texts_)
        .push_back(take_string(fields.require(name), fields.path_of(name)));
  }

  Json take_content() {
    if (texts_before_images_.empty())
      return texts_.size() == 1 ? std::move(texts_.front()) : join_lines(texts_);
    constexpr int64_t kPartBytes = 512;
    reading_.charge(kPartBytes * std::ssize(texts_), "a message's parts");
    Json parts = Json::array();
    size_t next_text = 0;
    const auto add_texts = [&](size_t end) {
      for (; next_text < end; ++next_text) {
        Json::object_t part;
        part.reserve(2);
        part.emplace_back("type", "text");
        part.emplace_back("text", std::move(texts_[next_text]));
        parts.emplace_back(std::move(part));
      }
    };
    for (const size_t texts : texts_before_images_) {
      add_texts(texts);
      parts.push_back({{"type", "image"}});
    }
    add_texts(texts_.size());
    return parts;
  }

  void read_reasoning() {
    std::string reasoning = fields_.string("reasoning").value_or("");
    std::string older = fields_.string("reasoning_content").value_or("");
    if (reasoning.empty()) reasoning = std::move(older);
    if (!reasoning.empty()) thoughts_.push_back(std::move(reasoning));
  }

  void read_calls() {
    if (Json* calls = fields_.find_array("tool_calls")) {
      for (size_t at = 0; at < calls->size(); ++at) {
        Fields call((*calls)[at], fmt::format("{}[{}]", fields_.path_of("tool_calls"), at));
        call.one_of("type", {"function"});
        add_call(call.string("id").value_or(""), call.require("function"),
                 call.path_of("function"));
        call.accept("index");
        call.finish(reading_.ignored);
      }
    }
    if (Json* function = fields_.find("function_call")) {
      add_call("", *function, fields_.path_of("function_call"));
    }
  }

  void add_call(std::string id, Json& given, std::string path) {
    constexpr int64_t kCallBytes = 1024;
    reading_.charge(kCallBytes, path);
    reading_.shape.values += 3;
    Fields fields(given, std::move(path));
    Json::object_t function;
    function.reserve(2);
    function.emplace_back("name", take_string(fields.require("name"), fields.path_of("name")));
    function.emplace_back("arguments", take_arguments(fields));
    fields.accept("parsed_arguments");
    fields.finish(reading_.ignored);

    Json::object_t call;
    call.reserve(3);
    call.emplace_back("id", std::move(id));
    call.emplace_back("type", "function");
    call.emplace_back("function", std::move(function));
    calls_.emplace_back(std::move(call));
  }

  Json take_arguments(Fields& function) {
    const std::string field = function.path_of("arguments");
    Json* given = function.find("arguments");
    Json arguments = given == nullptr ? Json() : std::move(*given);
    if (const auto* text = arguments.get_ptr<const std::string*>()) {
      const bool is_blank = text->find_first_not_of(" \t\r\n") == std::string::npos;
      arguments = is_blank ? Json() : reading_.parse(*text, field);
    }
    if (arguments.is_null()) return Json::object();
    if (!arguments.is_object()) refuse_type(arguments, field, "the JSON of an object");
    return arguments;
  }

  // An object that grows copies its members, so this makes a new one of the right size.
  Json rebuild(std::string role) {
    constexpr std::string_view kRewritten[] = {"role",         "content",           "refusal",
                                               "reasoning",    "reasoning_content", "tool_calls",
                                               "function_call"};
    Json::object_t members;
    members.reserve(message_.size() + 3);
    members.emplace_back("role", std::move(role));
    members.emplace_back("content", take_content());
    if (!thoughts_.empty()) {
      // Templates know it by either name.
      std::string reasoning = join_lines(thoughts_);
      reading_.charge(std::ssize(reasoning), "a message's reasoning");
      members.emplace_back("reasoning", reasoning);
      members.emplace_back("reasoning_content", std::move(reasoning));
    }
    if (!calls_.empty()) members.emplace_back("tool_calls", std::move(calls_));
    for (auto& [name, value] : message_.get_ref<Json::object_t&>()) {
      if (value.is_null() || std::ranges::count(kRewritten, name) > 0) continue;
      members.emplace_back(name, std::move(value));
    }
    return members;
  }

  Json& message_;
  Fields fields_;
  const ChatStyle& style_;
  Reading& reading_;
  std::vector<std::string> texts_;
  std::vector<size_t> texts_before_images_;
  std::vector<std::string> thoughts_;
  Json::array_t calls_;
};

}  // namespace

Json take_messages(Fields& fields, const ChatStyle& style, Reading& reading) {
  Json& messages = fields.require("messages");
  if (!messages.is_array()) refuse_type(messages, "messages", "an array");
  if (messages.empty()) refuse_field("messages", "must not be empty");
  for (size_t at = 0; at < messages.size(); ++at) {
    messages[at] =
        MessageReader(messages[at], fmt::format("messages[{}]", at), style, reading).read();
  }
  return std::move(messages);
}

}  // namespace plimsoll
