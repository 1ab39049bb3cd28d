#include "engine/reports.h"

#include "base/json.h"
#include "plan/splits.h"

namespace plimsoll {
namespace {

Json to_json(const PoolPlan& pool) {
  Json accounts = Json::object();
  for (const PlanLine& line : pool.lines) {
    accounts[std::string(account_name(line.account))] = {{"floor_bytes", line.floor_bytes},
                                                         {"peak_bytes", line.peak_bytes}};
  }
  return {{"name", pool.name},
          {"limit_bytes", pool.limit_bytes},
          {"floor_bytes", pool.floor_bytes},
          {"peak_bytes", pool.peak_bytes},
          {"accounts", accounts}};
}

Json to_json(const PlanSummary& summary) {
  return {{"fits", summary.fits},
          {"quantization", summary.quantization ? Json(*summary.quantization) : Json()},
          {"activation_dtype", summary.activation_dtype},
          {"kv_cache_dtype", summary.kv_cache_dtype},
          {"max_model_len", summary.max_model_len},
          {"concurrent_longest_requests", summary.concurrent_longest_requests},
          {"floor_bytes", summary.floor_bytes},
          {"weights_bytes", summary.weights_bytes},
          {"host_weights_bytes", summary.host_weights_bytes},
          {"host_layer_bytes", summary.host_layer_bytes}};
}

Json to_json(const Split& split) {
  return {{"tensor_parallel_size", split.tensor_ranks},
          {"pipeline_parallel_size", split.stages},
          {"data_parallel_size", split.replicas},
          {"enable_expert_parallel", split.spreads_experts},
          {"flags", split_flags(split)}};
}

Json to_json(const SplitSummary& summary) {
  Json json = to_json(summary.split);
  json["misfit"] = summary.misfit.empty() ? Json() : Json(summary.misfit);
  json["fits"] = summary.fits;
  if (summary.misfit.empty()) json.update(to_json(static_cast<const PlanSummary&>(summary)));
  return json;
}

Json to_json(const RankPlan& rank) {
  return {{"rank", rank.replica * rank.shard.split.replica_ranks() + rank.shard.rank},
          {"replica", rank.replica},
          {"stage", rank.shard.stage()},
          {"tensor_rank", rank.shard.tensor_rank()},
          {"layers", {{"first", rank.first_layer}, {"count", rank.end_layer - rank.first_layer}}},
          {"weights_bytes", rank.weights_bytes},
          {"device", to_json(rank.device)},
          {"host", rank.host ? to_json(*rank.host) : Json()}};
}

template <typename Item>
Json to_json(const std::vector<Item>& items) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(to_json(item));
  return list;
}

Json to_json(const Plan& plan) {
  Json json = {{"model", plan.model}, {"architecture", plan.architecture}};
  json.update(to_json(static_cast<const PlanSummary&>(plan)));
  json.update({{"refusal", plan.fits ? Json() : Json(plan.refusal)},
               {"limit_bytes", plan.device.limit_bytes},
               {"peak_bytes", plan.device.peak_bytes},
               {"kv_bytes_per_token", plan.kv_bytes_per_token},
               {"max_num_batched_tokens", plan.max_num_batched_tokens},
               {"max_num_seqs", plan.max_num_seqs},
               {"kv_capacity_tokens", plan.kv_capacity_tokens},
               {"max_image_tokens", plan.max_image_tokens},
               {"bytes_read_per_step", plan.bytes_read_per_step},
               {"layer_parameters", plan.layer_parameters},
               {"head_parameters", plan.head_parameters},
               {"device", to_json(plan.device)},
               {"host", plan.host ? to_json(*plan.host) : Json()},
               {"split", to_json(plan.split)},
               {"ranks", to_json(plan.ranks)},
               {"leader", plan.leader ? to_json(*plan.leader) : Json()},
               {"splits", to_json(plan.splits)},
               {"alternatives", to_json(plan.alternatives)},
               {"decisions", plan.decisions},
               {"compromises", plan.compromises},
               {"assumptions", plan.assumptions},
               {"warnings", plan.warnings}});
  return json;
}

Json to_json(const PoolReport& pool) {
  const LedgerReport& ledger = pool.ledger;
  Json report = {{"id", pool.id},
                 {"name", ledger.pool_name},
                 {"pid", pool.pid},
                 {"limit_bytes", ledger.limit_bytes},
                 {"charged_bytes", ledger.charged_bytes},
                 {"promised_bytes", ledger.promised_bytes},
                 {"highest_charged_bytes", ledger.highest_charged_bytes},
                 {"measured_bytes", pool.measured_bytes}};
  if (pool.highest_measured_bytes) report["highest_measured_bytes"] = *pool.highest_measured_bytes;
  // A null that is made an object on first use is left broken if there is no memory for that.
  report["accounts"] = Json::object();
  for (int account = 0; account < kAccountCount; ++account) {
    report["accounts"][std::string(account_name(static_cast<Account>(account)))] =
        ledger.account_bytes[account];
  }
  return report;
}

}  // namespace

std::string plan_json(const Plan& plan) {
  return dump_json(to_json(plan), 2);
}

std::string model_info_json(const Engine& engine) {
  // By way of its shortest text, or 0.7 would read 0.699999988.
  const auto tidy = [](float value) { return Json::parse(fmt::format("{}", value)).get<double>(); };
  const SamplingParams& sampling = engine.default_sampling();
  const Tokenizer& tokenizer = engine.tokenizer();
  std::vector<TokenId> special_tokens;
  for (TokenId token = 0; token < tokenizer.size(); ++token) {
    if (tokenizer.is_special(token)) special_tokens.push_back(token);
  }
  Json defaults = {{"temperature", tidy(sampling.temperature)},
                   {"top_p", tidy(sampling.top_p)},
                   {"top_k", sampling.top_k},
                   {"min_p", tidy(sampling.min_p)},
                   {"repetition_penalty", tidy(sampling.repetition_penalty)}};
  if (const std::optional<int> tokens = engine.max_reply_tokens()) defaults["max_tokens"] = *tokens;
  return dump_json({{"plan", to_json(engine.plan())},
                    {"default_sampling", defaults},
                    {"tokenizer",
                     {{"size", tokenizer.size()},
                      {"special_token_ids", special_tokens},
                      {"named_tokens", engine.named_tokens()}}}});
}

Json memory_report(const Runtime& runtime, const Engine* engine) {
  Json report = {{"pools", Json::array()}};
  // First, so that the pools are no older than the step that is reported.
  if (engine != nullptr) {
    const EngineState state = engine->state();
    const EngineStats stats = engine->stats();
    report["engine"] = {{"state", engine_state_name(state)},
                        {"running_sequences", stats.running_sequences},
                        {"waiting_sequences", stats.waiting_sequences},
                        {"live_cache_bytes", stats.live_cache_bytes},
                        {"steps", stats.steps},
                        {"prompt_tokens", stats.prompt_tokens},
                        {"cached_prompt_tokens", stats.cached_prompt_tokens},
                        {"generated_tokens", stats.generated_tokens},
                        {"decoded_images", stats.decoded_images},
                        {"encoded_image_tokens", stats.encoded_image_tokens},
                        {"preemptions", stats.preemptions}};
  }
  for (const PoolReport& pool : runtime.pools()) report["pools"].push_back(to_json(pool));
  return report;
}

std::string memory_json(const Runtime& runtime, const Engine& engine) {
  return dump_json(memory_report(runtime, &engine));
}

}  // namespace plimsoll
