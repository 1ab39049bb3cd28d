#include "server/chat_fields.h"

#include <utility>

#include "base/byte_size.h"
#include "base/json.h"
#include "server/common/api_error.h"
#include "server/message_fields.h"
#include "server/tool_prompt.h"

namespace plimsoll {
namespace {

constexpr std::string_view kUnread = "has no effect: the chat template never reads it";
constexpr std::string_view kToolsAsText =
    "the chat template has no place for tools, so they were written into the messages";

// With a template of the request's own, `chat` holds what the result refers to.
const ChatStyle& read_style(Fields& fields, Reading& reading, Chat& chat) {
  const std::optional<std::string> source = fields.string("chat_template");
  if (!source) return reading.style;
  if (!reading.options.trust_request_chat_template) {
    refuse_field("chat_template", "needs a server started with --trust-request-chat-template");
  }
  reading.charge(template_bytes_bound(std::ssize(*source)), "parsing the chat template");
  try {
    chat.own_template = std::make_shared<const OwnTemplate>(
        reading.base_template->with_source(*source), reading.options);
  } catch (const Error& error) {
    throw ApiError(400, error.what(), "chat_template");
  }
  return chat.own_template->style;
}

void read_turn_switches(Fields& fields, Chat& chat) {
  chat.continue_final_message = fields.boolean("continue_final_message").value_or(false);
  chat.add_generation_prompt =
      fields.boolean("add_generation_prompt").value_or(!chat.continue_final_message);
  if (chat.continue_final_message && chat.add_generation_prompt) {
    refuse_field("continue_final_message", "needs 'add_generation_prompt' to be false");
  }
}

void report_unread_variables(Json& variables, const ChatStyle& style, Reading& reading) {
  Fields fields(variables, "chat_template_kwargs");
  for (const std::string_view word : style.words()) {
    // The other words are mostly prose, which any name might resemble.
    if (word.find('_') == std::string_view::npos) {
      fields.accept(word);
    } else {
      fields.find(word);
    }
  }
  fields.finish(reading.ignored, kUnread);
}

void read_reasoning_effort(Fields& fields, const ChatStyle& style, Reading& reading,
                           Json& variables) {
  const std::optional<std::string> effort = fields.one_of(
      "reasoning_effort", {"none", "minimal", "low", "medium", "high", "xhigh", "max"});
  if (!effort) return;
  if (style.mentions("reasoning_effort")) variables.emplace("reasoning_effort", *effort);
  if (style.mentions("enable_thinking")) variables.emplace("enable_thinking", *effort != "none");
  const bool is_met = *effort == "none" && style.reasoning_format() == ReasoningFormat::kNone;
  if (!is_met && !style.mentions("reasoning_effort") && !style.mentions("enable_thinking")) {
    reading.ignored.add("reasoning_effort", kUnread);
  }
}

Json take_variables(Fields& fields, const ChatStyle& style, Reading& reading) {
  Json variables = Json::object();
  if (Json* given = fields.find("chat_template_kwargs")) {
    report_unread_variables(*given, style, reading);
    variables = std::move(*given);
  }
  read_reasoning_effort(fields, style, reading, variables);
  if (Json* documents = fields.find_array("documents");
      documents != nullptr && !documents->empty()) {
    if (!style.mentions("documents")) {
      refuse_field("documents", "has no place in the chat template; put their text in a message");
    }
    variables["documents"] = std::move(*documents);
  }
  return variables;
}

// Gives the tools to the template, and writes into the messages whatever it would leave out.
void place_tools(const ChatStyle& style, Reading& reading, Json& messages, Chat& chat,
                 ReplyOptions& reply) {
  const ToolOffer& offer = chat.offer;
  const bool may_call = offer.choice != ToolOffer::Choice::kNone;
  if (style.takes_tools() && (may_call || !reading.options.exclude_tools_when_tool_choice_none)) {
    chat.tools = offer.tools;
  }
  bool has_written = false;
  if (may_call && !style.takes_tools()) {
    if (style.tool_format() != ToolFormat::kHermes) {
      refuse_field(offer.field(),
                   "has no place in the chat template; start the server with a --chat-template "
                   "that has one, or without --tool-call-parser");
    }
    describe_tools(*offer.tools, messages, reading);
    has_written = true;
  }
  if (!style.mentions("tool_calls")) has_written |= write_calls_as_content(messages, reading);
  if (!style.shows_any_role() && !style.mentions("tool")) {
    has_written |= write_results_as_user_messages(messages, reading);
  }
  if (has_written) reply.add_notice(kToolsAsText);
}

}  // namespace

// The syntax tree, the words, and one trial rendering.
int64_t template_bytes_bound(int64_t source_bytes) {
  return 512 * source_bytes + 512 * kKiB;
}

Chat read_chat(Fields& fields, Reading& reading, ReplyOptions& reply) {
  Chat chat;
  const ChatStyle& style = read_style(fields, reading, chat);
  chat.tool_format = style.tool_format();
  chat.reasoning_format = style.reasoning_format();
  Json messages = take_messages(fields, style, reading);
  chat.offer = read_tools(fields, reading);
  place_tools(style, reading, messages, chat, reply);
  read_turn_switches(fields, chat);
  chat.variables = std::make_shared<const Json>(take_variables(fields, style, reading));

  std::string_view last_content;
  for (const Json& message : messages) {
    // A string iterates as a list of itself.
    for (const Json& part : message.at("content")) {
      const Json& text = part.contains("text") ? part.at("text") : part;
      last_content = text.is_string() ? std::string_view(text.get_ref<const std::string&>()) : "";
      chat.content_bytes += std::ssize(last_content);
    }
  }
  const auto& last_role = messages.back().at("role").get_ref<const std::string&>();
  chat.reply_role = chat.add_generation_prompt ? reading.options.response_role : last_role;
  if (chat.reply_role == last_role) chat.echo_text = last_content;
  chat.messages = std::make_shared<const Json>(std::move(messages));
  return chat;
}

}  // namespace plimsoll
