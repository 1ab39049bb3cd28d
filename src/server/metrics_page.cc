#include "server/metrics_page.h"

#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <deque>
#include <utility>

#include "base/byte_size.h"
#include "device/batch.h"

namespace plimsoll {
namespace {

std::string labels_of(const NamedModel& model) {
  return R"(engine="0",)" + metric_label("model_name", model.names.front());
}

// Writes one model's samples, which all carry its labels. A family's samples have to stand
// together, so each goes into a text of its own, which the first model has begun.
class EngineSeries {
 public:
  EngineSeries(std::deque<std::string>& families, std::string labels)
      : families_(families), labels_(std::move(labels)) {}

  void gauge(std::string_view name, std::string_view help, double value) {
    begin("gauge", name, help).sample(labels_, value);
  }

  void counter(std::string_view name, std::string_view help, int64_t value) {
    begin("counter", name, help).sample(labels_, static_cast<double>(value));
  }

  void histogram(std::string_view name, std::string_view help, const Histogram& values,
                 double highest_bound = std::numeric_limits<double>::max()) {
    begin("histogram", name, help).histogram(labels_, values, highest_bound);
  }

  PrometheusText& begin(std::string_view type, std::string_view name, std::string_view help) {
    if (next_family_ == families_.size()) families_.emplace_back();
    std::string& family = families_[next_family_++];
    const size_t earlier_bytes = family.size();
    PrometheusText& text = text_.emplace(family);
    text.begin(type, name, help);
    if (earlier_bytes > 0) family.resize(earlier_bytes);
    return text;
  }

  void sample(std::string_view more_labels, int64_t value) {
    text_.value().sample(fmt::format("{},{}", labels_, more_labels), static_cast<double>(value));
  }

 private:
  std::deque<std::string>& families_;
  const std::string labels_;
  size_t next_family_ = 0;
  std::optional<PrometheusText> text_;
};

int64_t prefix_queries(const EngineStats& stats) {
  return stats.shares_prefixes ? stats.requests.started_prompt_tokens : 0;
}

void write_gauges(EngineSeries& series, const Engine& engine, const EngineStats& stats) {
  series.gauge("vllm:num_requests_running", "Sequences that hold cache.", stats.running_sequences);
  series.gauge("vllm:num_requests_waiting", "Sequences in the queue.", stats.waiting_sequences);
  series.gauge("vllm:kv_cache_usage_perc", "The share of the planned cache in use, from 0 to 1.",
               cache_usage(stats, engine.plan()));

  series.begin("gauge", "vllm:engine_sleep_state", "1 for the state that the engine is in.");
  const EngineState state = engine.state();
  series.sample(R"(sleep_state="awake")",
                state == EngineState::kAsleep || state == EngineState::kPaused ? 0 : 1);
  series.sample(R"(sleep_state="weights_offloaded")", 0);
  series.sample(R"(sleep_state="discard_all")", state == EngineState::kAsleep ? 1 : 0);

  series.begin("gauge", "vllm:cache_config_info", "The cache's settings, as labels.");
  series.sample(fmt::format(R"(block_size="{}",enable_prefix_caching="{}",num_gpu_blocks="{}")",
                            kBlockTokens, stats.shares_prefixes ? "True" : "False",
                            engine.plan().kv_capacity_tokens / kBlockTokens),
                1);
}

void write_counters(EngineSeries& series, const EngineStats& stats) {
  const RequestStats& requests = stats.requests;
  series.counter("vllm:prompt_tokens_total", "Prompt tokens prefilled or found in the cache.",
                 requests.prefilled_prompt_tokens);
  series.counter("vllm:generation_tokens_total", "Tokens sampled.", stats.generated_tokens);
  series.counter("vllm:num_preemptions_total", "Running sequences sent back to the queue.",
                 stats.preemptions);
  series.counter("vllm:prefix_cache_queries_total", "Prompt tokens looked up in the cache.",
                 prefix_queries(stats));
  series.counter("vllm:prefix_cache_hits_total", "Prompt tokens found in the cache.",
                 requests.found_prompt_tokens);

  constexpr std::array kEndNames = {"stop", "length", "abort", "error"};
  series.begin("counter", "vllm:request_success_total", "Sequences that have ended, by reason.");
  for (size_t end = 0; end < kEndNames.size(); ++end) {
    series.sample(metric_label("finished_reason", kEndNames[end]), requests.endings[end]);
  }
}

void write_histograms(EngineSeries& series, const RequestStats& requests, int max_model_len) {
  series.histogram("vllm:time_to_first_token_seconds", "From arrival to the first token.",
                   requests.first_token_seconds);
  series.histogram("vllm:inter_token_latency_seconds", "From one token to the next.",
                   requests.inter_token_seconds);
  series.histogram("vllm:request_time_per_output_token_seconds",
                   "A sequence's mean time between tokens.", requests.mean_token_seconds);
  series.histogram("vllm:e2e_request_latency_seconds", "From arrival to the last token.",
                   requests.total_seconds);
  series.histogram("vllm:request_queue_time_seconds", "From arrival to the first step.",
                   requests.queue_seconds);
  series.histogram("vllm:request_inference_time_seconds", "From the first step to the last token.",
                   requests.inference_seconds);
  series.histogram("vllm:request_prefill_time_seconds", "From the first step to the first token.",
                   requests.prefill_seconds);
  series.histogram("vllm:request_decode_time_seconds", "From the first token to the last.",
                   requests.decode_seconds);
  series.histogram("vllm:request_prompt_tokens", "A prompt's tokens.", requests.prompt_tokens,
                   max_model_len);
  series.histogram("vllm:request_generation_tokens", "A choice's tokens.",
                   requests.generated_tokens, max_model_len);
  series.histogram("vllm:request_max_num_generation_tokens",
                   "The tokens of a request's longest choice.", requests.longest_choice_tokens,
                   max_model_len);
  series.histogram("vllm:request_params_max_tokens", "The max_tokens in force.",
                   requests.max_tokens, max_model_len);
  series.histogram("vllm:request_params_n", "A request's choices.", requests.choices);
  series.histogram("vllm:iteration_tokens_total", "Tokens computed in a step.",
                   requests.step_tokens);
}

// vLLM has dropped these, but dashboards and autoscalers still ask for them.
void write_old_names(EngineSeries& series, const EngineStats& stats, const Plan& plan) {
  const int64_t queries = prefix_queries(stats);
  const int64_t hits = stats.requests.found_prompt_tokens;
  series.gauge("vllm:gpu_cache_usage_perc", "The same as vllm:kv_cache_usage_perc.",
               cache_usage(stats, plan));
  series.gauge("vllm:cpu_cache_usage_perc", "Always 0: nothing is swapped out.", 0);
  series.gauge("vllm:num_requests_swapped", "Always 0: nothing is swapped out.", 0);
  series.gauge("vllm:gpu_prefix_cache_hit_rate", "Hits over queries, since the start.",
               static_cast<double>(hits) / static_cast<double>(std::max<int64_t>(queries, 1)));
  series.counter("vllm:gpu_prefix_cache_queries_total",
                 "The same as vllm:prefix_cache_queries_total.", queries);
  series.counter("vllm:gpu_prefix_cache_hits_total", "The same as vllm:prefix_cache_hits_total.",
                 hits);
  series.histogram("vllm:time_per_output_token_seconds",
                   "The same as vllm:inter_token_latency_seconds.",
                   stats.requests.inter_token_seconds);
  series.histogram("vllm:time_in_queue_requests", "The same as vllm:request_queue_time_seconds.",
                   stats.requests.queue_seconds);
}

void write_memory(PrometheusText& text, const std::vector<PoolReport>& pools) {
  const auto write = [&](std::string_view name, std::string_view help, auto figure_of) {
    text.begin("gauge", name, help);
    for (const PoolReport& pool : pools) {
      const std::optional<int64_t> bytes = figure_of(pool);
      if (bytes) text.sample(metric_label("pool", pool.id), static_cast<double>(*bytes));
    }
  };
  write("plimsoll:memory_limit_bytes", "The pool's limit.",
        [](const auto& pool) { return pool.ledger.limit_bytes; });
  write("plimsoll:memory_charged_bytes", "What the ledger holds.",
        [](const auto& pool) { return pool.ledger.charged_bytes; });
  write("plimsoll:memory_promised_bytes", "What is charged, or kept for one longest request.",
        [](const auto& pool) { return pool.ledger.promised_bytes; });
  write("plimsoll:memory_highest_charged_bytes", "The most that the ledger has held.",
        [](const auto& pool) { return pool.ledger.highest_charged_bytes; });
  write("plimsoll:memory_measured_bytes", "The kernel's or the driver's figure for the process.",
        [](const auto& pool) { return pool.measured_bytes; });
  write("plimsoll:memory_highest_measured_bytes", "The kernel's high-water mark.",
        [](const auto& pool) { return pool.highest_measured_bytes; });

  text.begin("gauge", "plimsoll:memory_account_bytes", "The charged bytes, by use.");
  for (const PoolReport& pool : pools) {
    for (int account = 0; account < kAccountCount; ++account) {
      text.sample(metric_label("pool", pool.id) + "," +
                      metric_label("account", account_name(static_cast<Account>(account))),
                  static_cast<double>(pool.ledger.account_bytes[account]));
    }
  }

  text.begin("gauge", "process_resident_memory_bytes", "The resident set.");
  text.sample("", static_cast<double>(pools.front().measured_bytes));
}

}  // namespace

double cache_usage(const EngineStats& stats, const Plan& plan) {
  const int64_t capacity_bytes =
      std::max({plan.kv_capacity_tokens * plan.kv_bytes_per_token, stats.live_cache_bytes, 1L});
  return static_cast<double>(stats.live_cache_bytes) / static_cast<double>(capacity_bytes);
}

class MetricsPage::PageReply final : public http::Reply {
 public:
  PageReply(MetricsPage& page, int64_t bytes)
      : page_(page), has_standing_charge_(!page.is_standing_charge_taken_.exchange(true)) {
    // Models that were loaded since the start make the page longer.
    const int64_t lacking_bytes =
        bytes - (has_standing_charge_ ? page.standing_charge_.bytes() : 0);
    if (lacking_bytes <= 0) return;
    try {
      charge_ = page.tenants_.charge_request(lacking_bytes, "the metrics");
    } catch (const Error&) {
      if (has_standing_charge_) page_.is_standing_charge_taken_ = false;
      throw;
    }
  }

  ~PageReply() override {
    std::string().swap(body);
    if (has_standing_charge_) page_.is_standing_charge_taken_ = false;
  }

  std::optional<http::ReplyHead> head() override {
    return http::ReplyHead{.content_type = "text/plain; version=0.0.4; charset=utf-8"};
  }
  http::Piece pull() override { return {body, http::Flow::kEnd}; }

  std::string body;

 private:
  MetricsPage& page_;
  const bool has_standing_charge_;
  Reservation charge_;
};

MetricsPage::MetricsPage(const Tenants& tenants, const HttpMetrics& http,
                         const std::optional<TritonMetricsOptions>& triton_options)
    : tenants_(tenants),
      http_(http),
      triton_(triton_options ? std::make_unique<TritonMetrics>(tenants.runtime, *tenants.repository,
                                                               *triton_options)
                             : nullptr),
      standing_charge_(tenants.charge_request(bytes_bound(), "the metrics")) {}

int64_t MetricsPage::bytes_bound() const {
  constexpr int64_t kLabelledLines = 450;
  constexpr int64_t kLineBytes = 96;
  constexpr int64_t kCopies = 3;  // the families' texts, which may double, and the page
  constexpr int64_t kRankBytes = 8 * kKiB;
  int64_t bytes = 96 * kKiB + (triton_ ? triton_->bytes_bound() : 0);
  for (const NamedModel& model : tenants_.models) {
    bytes += kCopies * kLabelledLines * (kLineBytes + std::ssize(labels_of(model)));
    if (model.engine != nullptr) bytes += kRankBytes * model.engine->plan().split.all_ranks();
  }
  return bytes;
}

std::unique_ptr<http::Reply> MetricsPage::reply() {
  const int64_t bytes = bytes_bound();
  auto reply = std::make_unique<PageReply>(*this, bytes);
  reply->body.reserve(bytes);
  if (triton_) triton_->append_to(reply->body);
  PrometheusText text(reply->body);
  std::deque<std::string> families;
  for (const NamedModel& model : tenants_.models) {
    const Engine* const engine = model.engine;
    if (engine == nullptr) continue;
    EngineSeries series(families, labels_of(model));
    const EngineStats stats = engine->stats();
    write_gauges(series, *engine, stats);
    write_counters(series, stats);
    write_histograms(series, stats.requests, engine->plan().max_model_len);
    write_old_names(series, stats, engine->plan());
  }
  for (const std::string& family : families) reply->body += family;
  write_memory(text, tenants_.runtime.pools());
  text.begin("counter", "process_cpu_seconds_total", "Processor time of all threads.");
  text.sample("", static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  http_.write(text);
  return reply;
}

}  // namespace plimsoll
