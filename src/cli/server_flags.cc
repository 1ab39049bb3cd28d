#include "cli/server_flags.h"

#include <cstdlib>

#include "base/log.h"
#include "cli/flags/flag_group.h"
#include "text/reply/formats.h"

namespace plimsoll {
namespace {

void add_listening_flags(FlagGroup flags, ServeOptions& options) {
  ServerOptions& server = options.server;
  flags.text("host", "ADDRESS", fmt::format("Where to listen (default: {})", server.host),
             server.host);
  flags.count("port", fmt::format("0 takes any free port (default: {})", server.port), server.port,
              0, 65535);
  flags.text("uds", "PATH", "Listen on this Unix socket instead", server.unix_socket);
  flags.value("root-path", "PATH", "A prefix that a proxy may leave on the paths",
              [&](Text text) { server.root_path = text; });
  flags.names("served-model-name", "NAME...", "What clients call the model", options.served_names);
  flags.seconds("shutdown-timeout", "How long open requests may go on once it is told to stop",
                options.shutdown_timeout_seconds, 0);
  flags.toggle("enable-log-requests", "Log a line for each request", server.logs_requests);
  flags.toggle("disable-log-stats", "Do not log the throughput", server.logs_stats, false);
}

void add_guard_flags(FlagGroup flags, ServerOptions& server) {
  flags.names("api-key", "KEY...", "Requests must bring one of these (default: VLLM_API_KEY)",
              server.api_keys);
  flags.size("max-body-size",
             fmt::format("Largest request (default: {})", format_byte_size(server.max_body_bytes)),
             server.max_body_bytes, kKiB, kGiB);
  const auto allowed = [&](Text name, Text help, Words& target) {
    flags.words(name, ValueShape::kList, "LIST", help + R"(, as JSON (default: ["*"]))",
                [&target](const Words& values) { target = parse_string_list(values); });
  };
  allowed("allowed-origins", "The web pages that may call it", server.cors.origins);
  allowed("allowed-methods", "The methods that they may use", server.cors.methods);
  allowed("allowed-headers", "The headers that they may send", server.cors.headers);
  flags.toggle("allow-credentials", "Let them send credentials", server.cors.allows_credentials);
}

int parse_max_logprobs(Text text) {
  const int count = parse_count(text, -1, INT32_MAX);
  if (count >= 0 && count <= kMaxTopLogprobs) return count;
  log_warning("--max-logprobs {} has no effect: a request gets {} at most", text, kMaxTopLogprobs);
  return kMaxTopLogprobs;
}

void add_api_flags(FlagGroup flags, FlagSet& command, ApiOptions& api) {
  flags.toggle("strict", "Refuse a request with an unknown field", api.is_strict);
  flags.value("max-logprobs", "N",
              fmt::format("Most that a request may ask for (default: {})", api.max_logprobs),
              [&](Text text) { api.max_logprobs = parse_max_logprobs(text); });
  flags.value("tool-call-parser", "NAME", "The format of tool calls (default: from the model)",
              [&](Text text) {
                if (!text.empty()) tool_format_named(text);
                api.tool_call_parser = text;
              });
  flags.value("reasoning-parser", "NAME", "The format of reasoning (default: from the model)",
              [&](Text text) {
                if (!text.empty()) reasoning_format_named(text);
                api.reasoning_parser = text;
              });
  flags.value("structured-outputs-config", "JSON", R"(Such as {"disable_any_whitespace": true})",
              [&command](Text text) {
                for (const auto& [key, value] : parse_json_fields(text)) {
                  command.find(option_of_structured_outputs_key(key))->read({value});
                }
              });
  flags.text("response-role", "NAME",
             fmt::format("The role of replies (default: {})", api.response_role),
             api.response_role);
  flags.toggle("trust-request-chat-template", "Let a request bring its own template",
               api.trust_request_chat_template);
  flags.toggle("return-tokens-as-token-ids", "In log-probabilities, write tokens as token_id:N",
               api.return_tokens_as_token_ids);
  flags.toggle("enable-force-include-usage", "Report usage in every stream",
               api.force_include_usage);
  flags.toggle("exclude-tools-when-tool-choice-none", "Then leave the tools out of the prompt",
               api.exclude_tools_when_tool_choice_none);
}

void add_retired_flags(FlagGroup flags, ServerOptions& server) {
  flags.toggle("disable-log-requests", "", server.logs_requests, false);
  flags.toggle("guided-decoding-disable-any-whitespace", "", server.api.allows_any_whitespace,
               false);
}

}  // namespace

void add_server_flags(FlagSet& flags, ServeOptions& options, bool is_listed) {
  const auto group = [&](const char* heading) {
    return FlagGroup(flags, is_listed ? heading : "");
  };
  add_listening_flags(group("Server"), options);
  add_guard_flags(group("Guards"), options.server);
  add_api_flags(group("Requests and replies"), flags, options.server.api);
  add_retired_flags(group(""), options.server);
}

void read_api_key_variable(ServerOptions& options) {
  const char* const key = std::getenv("VLLM_API_KEY");
  if (key == nullptr) return;
  if (!options.api_keys.empty()) {
    log_warning("VLLM_API_KEY has no effect: --api-key takes its place");
  } else if (*key == '\0') {
    log_warning("VLLM_API_KEY is empty, so requests need no key");
  } else {
    options.api_keys = {key};
  }
}

}  // namespace plimsoll
