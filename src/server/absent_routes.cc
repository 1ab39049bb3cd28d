#include "server/absent_routes.h"

#include <utility>

namespace plimsoll {

std::optional<std::string_view> why_absent(std::string_view path) {
  constexpr std::string_view kPooling = "it runs no embedding, scoring or classifying models";
  constexpr std::string_view kLora = "it has no LoRA adapters; merge the adapter into the model";
  constexpr std::string_view kUseChat = "call /v1/chat/completions instead";
  constexpr std::string_view kProfiler = "it has no built-in profiler; see /metrics";
  static constexpr std::pair<std::string_view, std::string_view> kRoutes[] = {
      {"/v1/embeddings", kPooling},
      {"/pooling", kPooling},
      {"/classify", kPooling},
      {"/score", kPooling},
      {"/v1/score", kPooling},
      {"/rerank", kPooling},
      {"/v1/rerank", kPooling},
      {"/v2/rerank", kPooling},
      {"/v1/load_lora_adapter", kLora},
      {"/v1/unload_lora_adapter", kLora},
      {"/v1/responses", kUseChat},
      {"/v1/messages", kUseChat},
      {"/invocations", kUseChat},
      {"/generate", "call /v1/completions instead"},
      {"/v1/audio", "it runs no audio models"},
      {"/reset_encoder_cache", "call /reset_prefix_cache, which drops encoded images too"},
      {"/collective_rpc", "it has no Python workers to call"},
      {"/server_info", "call /model_info instead"},
      {"/tokenizer_info", "call /model_info instead"},
      {"/start_profile", kProfiler},
      {"/stop_profile", kProfiler},
  };
  for (const auto& [route, reason] : kRoutes) {
    if (path.starts_with(route) && (path.size() == route.size() || path[route.size()] == '/')) {
      return reason;
    }
  }
  return std::nullopt;
}

}  // namespace plimsoll
