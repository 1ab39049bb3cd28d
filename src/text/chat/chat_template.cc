#include "text/chat/chat_template.h"

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/saved_text.h"
#include "text/chat/chat_variables.h"
#include "text/chat/template_files.h"
#include "text/jinja/strings.h"
#include "text/jinja/template.h"
#include "text/jinja/unicode.h"
#include "text/tokenizer/utf8.h"

namespace plimsoll {
namespace {

std::optional<jinja::Template> parse_named(const TemplateFiles& files, const std::string& name) {
  const auto source = files.templates.find(name);
  if (source == files.templates.end()) return {};
  try {
    const std::string_view text = without_byte_order_mark(source->second.text);
    tokenizing::require_utf8(text, "it");
    return jinja::Template(text);
  } catch (const Error& error) {
    fail_input("cannot use the chat template in {}: {}; mend it or supply another template",
               source->second.file, error.what());
  }
}

jinja::Text run(const jinja::Template& chosen, jinja::Budget& budget,
                const jinja::Dict& variables) {
  try {
    return chosen.render(budget, variables);
  } catch (const Error& error) {
    fail(error.kind(), "the chat template failed at {}", error.what());
  }
}

std::string_view without_outer_space(std::string_view text) {
  text.remove_prefix(jinja::skip_space(text, 0));
  return text.substr(0, jinja::end_without_space(text));
}

// Drops whatever the template put after the text to continue, such as the end of the turn.
void cut_at_marker(jinja::Text& rendered, std::string_view continued_text) {
  const std::string_view bytes = rendered.view();
  jinja::Budget& budget = rendered.budget();
  const size_t marker = jinja::find_last(budget, bytes, without_outer_space(kContinuationMarker));
  if (marker == jinja::kNotFound ||
      jinja::find(budget, bytes, without_outer_space(continued_text)) == jinja::kNotFound) {
    fail_input(
        "continue_final_message is set, but the chat template drops or rewrites the final "
        "message, so it cannot be continued");
  }
  const bool keeps_space = bytes.substr(marker).starts_with(kContinuationMarker);
  rendered.truncate(keeps_space ? marker : jinja::end_without_space(bytes.substr(0, marker)));
}

}  // namespace

struct ChatTemplate::Parts {
  std::optional<jinja::Template> standard;
  std::optional<jinja::Template> tool_use;
  std::map<std::string, std::string> special_tokens;
  Json default_variables;
  std::string source;
};

ChatTemplate::ChatTemplate(std::unique_ptr<const Parts> parts) : parts_(std::move(parts)) {}
ChatTemplate::ChatTemplate(ChatTemplate&&) noexcept = default;
ChatTemplate& ChatTemplate::operator=(ChatTemplate&&) noexcept = default;
ChatTemplate::~ChatTemplate() = default;

std::optional<ChatTemplate> ChatTemplate::load(
    const std::filesystem::path& model_folder, const std::optional<std::string>& override_source,
    const std::optional<std::string>& default_variables) {
  TemplateFiles files = read_template_files(model_folder);
  if (override_source) files.templates = {{"default", {*override_source, "the given text"}}};
  if (files.templates.empty()) return {};
  for (const auto& [name, source] : files.templates) {
    if (source.text.empty()) log_warning("the chat template in {} is empty", source.file);
  }
  const Json defaults = parse_json(default_variables.value_or("{}"), "the default variables");
  check_template_variables(defaults);
  return ChatTemplate(std::make_unique<const Parts>(Parts{
      parse_named(files, "default"), parse_named(files, "tool_use"), files.special_tokens, defaults,
      files.templates[files.templates.contains("tool_use") ? "tool_use" : "default"].text}));
}

ChatTemplate ChatTemplate::with_source(const std::string& source) const {
  const TemplateFiles files{.templates = {{"default", {source, "the given text"}}}};
  return ChatTemplate(std::make_unique<const Parts>(Parts{parse_named(files, "default"),
                                                          {},
                                                          parts_->special_tokens,
                                                          parts_->default_variables,
                                                          source}));
}

const std::string& ChatTemplate::source() const {
  return parts_->source;
}

std::vector<TextSpan> ChatTemplate::render(const Json& messages,
                                           const ChatRenderOptions& options) const {
  jinja::Budget budget(options.max_memory_bytes);
  ChatVariables chat = make_chat_variables(budget, messages, options, parts_->default_variables,
                                           parts_->special_tokens);
  const auto& chosen = chat.has_tools && parts_->tool_use ? parts_->tool_use : parts_->standard;
  if (!chosen) {
    fail_input("the model has named chat templates, but none named 'default'; supply a template");
  }
  jinja::Text rendered = run(*chosen, budget, chat.variables);
  chat.variables.clear();  // makes room for the spans
  if (options.continue_final_message) cut_at_marker(rendered, chat.continued_text);
  return rendered.spans();
}

}  // namespace plimsoll
