#include "server/served_model.h"

#include <utility>

#include "base/log.h"

namespace plimsoll {
namespace {

void announce(const ChatStyle& style) {
  log_info("Tool call parser: {}. Reasoning parser: {}.", name_of(style.tool_format()),
           name_of(style.reasoning_format()));
  if (!style.takes_tools() && style.tool_format() == ToolFormat::kHermes) {
    log_info(
        "The chat template has no place for tools, so a request's tools are described in its "
        "system message. The model may not be trained to call them.");
  }
}

}  // namespace

ServedModel::ServedModel(Engine& served_engine, std::vector<std::string> served_names,
                         ApiOptions api_options)
    : engine(served_engine),
      names(std::move(served_names)),
      options(std::move(api_options)),
      style(engine.chat_template(), options) {
  if (style.chat_template() != nullptr) {
    announce(style);
  } else if (options.trust_request_chat_template) {
    blank_template = ChatTemplate::load(engine.model_folder(), "");
  }
  const NamedTokens& named = engine.named_tokens();
  if (const auto bos = named.find("bos_token"); bos != named.end()) {
    bos_token = engine.tokenizer().find_token(bos->second);
  }
}

}  // namespace plimsoll
