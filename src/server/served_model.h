#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "server/api_options.h"
#include "server/chat_style.h"
#include "server/common/ignored_fields.h"

namespace plimsoll {

// An engine, and what the API has worked out about its model.
struct ServedModel {
  // Logs how replies will be parsed.
  ServedModel(Engine& served_engine, std::vector<std::string> served_names, ApiOptions api_options);

  Engine& engine;
  const std::vector<std::string> names;  // replies carry the first
  const ApiOptions options;
  const ChatStyle style;
  // Lends the model's special tokens to a request's own template, if the model has no template.
  std::optional<ChatTemplate> blank_template;
  std::optional<TokenId> bos_token;

  mutable IgnoredFieldLog ignored_field_log;
  mutable std::atomic<bool> has_warned_of_dropping = false;
  mutable std::atomic<bool> has_warned_of_doubled_bos = false;
};

}  // namespace plimsoll
