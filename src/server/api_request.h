#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/json_fwd.h"
#include "engine/request.h"
#include "server/reading.h"

namespace plimsoll {

// Prompts times n.
inline constexpr int kMaxChoices = 4096;

enum class Api { kChat, kCompletions, kTokenize, kDetokenize };

struct Chat {
  std::shared_ptr<const Json> messages;  // each with a role, and with content that is a string
  std::shared_ptr<const Json> variables;
  bool add_generation_prompt = true;
  bool continue_final_message = false;
  int64_t content_bytes = 0;
  std::string reply_role;
  std::string_view echo_text;  // in `messages`: the last one's content, if it has the reply's role
};

using Prompt = std::variant<std::string, std::vector<TokenId>, Chat>;

// What a reply shows, and how.
struct ReplyOptions {
  Api api = Api::kCompletions;
  bool stream = false;
  bool include_usage = false;
  bool continuous_usage_stats = false;
  bool echo = false;
  bool return_token_ids = false;
  bool return_tokens_as_token_ids = false;
  bool return_token_strs = false;
  std::optional<int> logprobs;
  std::optional<int> prompt_logprobs;
  std::string ignored_fields;      // a header's value
  int64_t dropped_characters = 0;  // by the tokenizer
};

struct ApiRequest {
  std::optional<std::string> model;
  std::vector<Prompt> prompts;  // at least one; several only for completions
  bool add_special_tokens = false;
  SamplingParams sampling;
  std::string cache_salt;
  ReplyOptions reply;
};

// Checks types, and refuses what asks for a feature that is missing. The ranges of sampling fields
// are left to validate(). A completion's max_tokens stays unset unless the request sets it.
ApiRequest parse_api_request(Api api, std::string_view body, const SamplingParams& defaults,
                             Reading& reading);

}  // namespace plimsoll
