#pragma once

#include <string>

#include "device/batch.h"

namespace plimsoll {

// How requests are read and replies are written.
struct ApiOptions {
  bool is_strict = false;  // refuse unknown fields, rather than report them
  int max_logprobs = kMaxTopLogprobs;
  // Names as vLLM spells them. Empty: chosen from the model's chat template.
  std::string tool_call_parser;
  std::string reasoning_parser;
  std::string response_role = "assistant";
  bool trust_request_chat_template = false;
  bool return_tokens_as_token_ids = false;
  bool force_include_usage = false;
  bool exclude_tools_when_tool_choice_none = false;
  bool allows_any_whitespace = true;  // the default for constrained JSON
};

}  // namespace plimsoll
