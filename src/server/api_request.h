#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/json_fwd.h"
#include "engine/generation.h"
#include "engine/request.h"
#include "server/reading.h"
#include "server/tool_fields.h"
#include "text/reply/reply_parser.h"

namespace plimsoll {

// Prompts times n.
inline constexpr int kMaxChoices = 4096;
inline constexpr size_t kMaxRequestIdBytes = 128;

enum class Api { kChat, kCompletions, kTokenize, kDetokenize };

// A template that came with a request.
struct OwnTemplate {
  OwnTemplate(ChatTemplate parsed, const ApiOptions& options)
      : chat_template(std::move(parsed)), style(&chat_template, options) {}

  const ChatTemplate chat_template;
  const ChatStyle style;
};

struct Chat {
  std::shared_ptr<const Json> messages;  // as take_messages() gives them
  std::shared_ptr<const Json> variables;
  std::shared_ptr<const Json> tools;  // those that the template is given
  std::shared_ptr<const OwnTemplate> own_template;
  ToolOffer offer;
  ToolFormat tool_format = ToolFormat::kNone;
  ReasoningFormat reasoning_format = ReasoningFormat::kNone;
  bool add_generation_prompt = true;
  bool continue_final_message = false;
  int64_t content_bytes = 0;
  std::string reply_role;
  std::string_view echo_text;  // in `messages`: the last one's content, if it has the reply's role
};

using Prompt = std::variant<std::string, std::vector<TokenId>, Chat>;

// What a reply shows, and how.
struct ReplyOptions {
  // Whether a chat's text is split into reasoning, content and calls.
  bool splits_messages() const {
    return parsing.tools != nullptr || parsing.reasoning != ReasoningFormat::kNone;
  }
  // Once, however often it is added.
  void add_notice(std::string_view notice);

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
  std::string request_id;

  ReplyParserOptions parsing;
  int64_t tool_set_bytes = 0;  // what `parsing` holds
  bool includes_reasoning = true;
  bool allows_parallel_calls = true;
  bool uses_function_call = false;  // the older form of a call

  std::vector<ImageReport> images;

  // For the headers.
  std::string ignored_fields;
  std::string notices;
  int64_t dropped_characters = 0;  // by the tokenizer
};

struct Truncation {
  std::optional<int> kept_tokens;  // by default, as many as leave room for the reply
  bool keeps_start = false;
};

struct ApiRequest {
  std::optional<std::string> model;
  std::vector<Prompt> prompts;  // at least one; several only for completions
  bool add_special_tokens = false;
  std::optional<Truncation> truncation;
  SamplingParams sampling;
  std::string cache_salt;
  std::vector<ImagePart> images;  // only with one prompt
  std::optional<Rgb> background;
  ReplyOptions reply;
};

// Checks types, and refuses what asks for a feature that is missing. The ranges of sampling fields
// are left to validate(). A completion's max_tokens stays unset unless the request sets it.
ApiRequest parse_api_request(Api api, std::string_view body, const SamplingParams& defaults,
                             Reading& reading);

}  // namespace plimsoll
