#include "server/stats_log.h"

#include <algorithm>
#include <chrono>

#include "base/byte_size.h"
#include "base/log.h"
#include "base/refusals.h"
#include "base/seconds.h"
#include "server/metrics_page.h"

namespace plimsoll {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kPeriod{10};

void log_period(std::string_view title, const EngineStats& before, const EngineStats& now,
                double seconds, const Plan& plan, const LedgerReport& memory) {
  const auto growth = [&](int64_t RequestStats::* total) {
    return static_cast<double>(now.requests.*total - before.requests.*total);
  };
  log_info(
      "{}Prompts {:.1f} tokens/s, replies {:.1f} tokens/s; {} running, {} waiting, {} preempted; "
      "cache {:.1f}% full, prefix hits {:.1f}%; memory {} of {}",
      title, growth(&RequestStats::prefilled_prompt_tokens) / seconds,
      static_cast<double>(now.generated_tokens - before.generated_tokens) / seconds,
      now.running_sequences, now.waiting_sequences, now.preemptions - before.preemptions,
      100 * cache_usage(now, plan),
      100 * growth(&RequestStats::found_prompt_tokens) /
          std::max(growth(&RequestStats::started_prompt_tokens), 1.0),
      format_byte_size(memory.charged_bytes), format_byte_size(memory.limit_bytes));
}

void log_period(const PipelineServiceStats& before, const PipelineServiceStats& now, double seconds,
                const LedgerReport& memory) {
  const auto on_gpu = static_cast<double>(now.gpu_samples - before.gpu_samples);
  const auto on_cpu = static_cast<double>(now.cpu_samples - before.cpu_samples);
  if (on_gpu + on_cpu == 0 && now.running_calls + now.waiting_calls == 0) return;
  log_info(
      "Pipelines {:.1f} samples/s, {:.0f}% on the GPU; {} running, {} waiting; memory {} of {}",
      (on_gpu + on_cpu) / seconds, 100 * on_gpu / std::max(on_gpu + on_cpu, 1.0), now.running_calls,
      now.waiting_calls, format_byte_size(memory.charged_bytes),
      format_byte_size(memory.limit_bytes));
}

struct Figures {
  explicit Figures(const Tenants& tenants) {
    for (const NamedModel& model : tenants.models) {
      models.push_back(model.engine != nullptr ? model.engine->stats() : EngineStats());
    }
    if (tenants.repository != nullptr) pipelines = tenants.pipelines()->stats();
  }

  Clock::time_point time = Clock::now();
  std::vector<EngineStats> models;
  PipelineServiceStats pipelines;
};

LedgerReport fullest_device(const Runtime& runtime) {
  return std::ranges::max(runtime.pools(), {},
                          [](const PoolReport& pool) {
                            return std::pair(!pool.is_host(), pool.ledger.charged_bytes);
                          })
      .ledger;
}

void log_period(const Tenants& tenants, const Figures& before, const Figures& now) {
  const double seconds = to_seconds(now.time - before.time);
  const LedgerReport memory = fullest_device(tenants.runtime);
  for (size_t index = 0; index < now.models.size(); ++index) {
    const NamedModel& model = tenants.models[index];
    const EngineStats& stats = now.models[index];
    if (stats.steps > before.models[index].steps ||
        stats.running_sequences + stats.waiting_sequences > 0) {
      log_period(now.models.size() > 1 ? model.names.front() + ": " : "", before.models[index],
                 stats, seconds, model.engine->plan(), memory);
    }
  }
  log_period(before.pipelines, now.pipelines, seconds, memory);
}

void log_since(const Tenants& tenants, Figures& before) {
  try {
    Figures now(tenants);
    log_period(tenants, before, now);
    before = std::move(now);
  } catch (const std::exception& error) {
    log_warning("a line of statistics is left out: {}", cause_of(error));
  }
}

}  // namespace

StatsLog::StatsLog(const Tenants& tenants)
    : ticker_(kPeriod,
              [&tenants, before = Figures(tenants)]() mutable { log_since(tenants, before); }) {}

}  // namespace plimsoll
