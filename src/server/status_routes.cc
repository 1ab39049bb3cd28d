#include "server/status_routes.h"

#include "server/json_text.h"

namespace plimsoll {
namespace {

template <typename Item, typename ToJson>
std::string json_array(std::span<const Item> items, ToJson to_json) {
  std::string text = "[";
  for (size_t at = 0; at < items.size(); ++at) {
    append_separator(at, text);
    text += to_json(items[at]);
  }
  return text + "]";
}

std::string pool_json(const PoolReport& pool) {
  const LedgerReport& ledger = pool.ledger;
  std::string text = fmt::format(
      R"({{"id":{},"name":{},"limit_bytes":{},"charged_bytes":{},"promised_bytes":{},)"
      R"("highest_charged_bytes":{},"measured_bytes":{})",
      json_string(pool.id), json_string(ledger.pool_name), ledger.limit_bytes, ledger.charged_bytes,
      ledger.promised_bytes, ledger.highest_charged_bytes, pool.measured_bytes);
  if (pool.highest_measured_bytes) {
    text += fmt::format(R"(,"highest_measured_bytes":{})", *pool.highest_measured_bytes);
  }
  text += R"(,"accounts":{)";
  for (int account = 0; account < kAccountCount; ++account) {
    append_separator(account, text);
    text += fmt::format(R"("{}":{})", account_name(static_cast<Account>(account)),
                        ledger.account_bytes[account]);
  }
  return text + "}}";
}

}  // namespace

std::string models_json(std::span<const std::string> names, const Plan& plan, int64_t created) {
  const auto card_json = [&](const std::string& name) {
    return fmt::format(R"({{"id":{},"object":"model","created":{},"owned_by":"plimsoll","root":{},)"
                       R"("parent":null,"max_model_len":{},"decisions":{}}})",
                       json_string(name), created, json_string(plan.model), plan.max_model_len,
                       json_array(std::span(plan.decisions), json_string));
  };
  return fmt::format(R"({{"object":"list","data":{}}})", json_array(names, card_json));
}

std::string memory_json(std::span<const PoolReport> pools, EngineState state,
                        const EngineStats& stats) {
  return fmt::format(
      R"({{"pools":{},"engine":{{"state":"{}","running_sequences":{},"waiting_sequences":{},)"
      R"("steps":{},)"
      R"("prompt_tokens":{},"cached_prompt_tokens":{},"generated_tokens":{},"preemptions":{}}}}})",
      json_array(pools, pool_json), engine_state_name(state), stats.running_sequences,
      stats.waiting_sequences, stats.steps, stats.prompt_tokens, stats.cached_prompt_tokens,
      stats.generated_tokens, stats.preemptions);
}

}  // namespace plimsoll
