#include "server/stats_log.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>

#include "base/byte_size.h"
#include "base/log.h"
#include "server/metrics_page.h"

namespace plimsoll {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kPeriod{10};

void log_period(const EngineStats& before, const EngineStats& now, double seconds, const Plan& plan,
                const LedgerReport& memory) {
  const auto growth = [&](int64_t RequestStats::* total) {
    return static_cast<double>(now.requests.*total - before.requests.*total);
  };
  log_info(
      "Prompts {:.1f} tokens/s, replies {:.1f} tokens/s; {} running, {} waiting, {} preempted; "
      "cache {:.1f}% full, prefix hits {:.1f}%; memory {} of {}",
      growth(&RequestStats::prefilled_prompt_tokens) / seconds,
      static_cast<double>(now.generated_tokens - before.generated_tokens) / seconds,
      now.running_sequences, now.waiting_sequences, now.preemptions - before.preemptions,
      100 * cache_usage(now, plan),
      100 * growth(&RequestStats::found_prompt_tokens) /
          std::max(growth(&RequestStats::started_prompt_tokens), 1.0),
      format_byte_size(memory.charged_bytes), format_byte_size(memory.limit_bytes));
}

void log_until(const std::stop_token& stop, const Runtime& runtime, const Engine& engine) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any alarm;
  EngineStats before = engine.stats();
  Clock::time_point start = Clock::now();
  while (!alarm.wait_for(lock, stop, kPeriod, [&] { return stop.stop_requested(); })) {
    const EngineStats now = engine.stats();
    const Clock::time_point end = Clock::now();
    if (now.steps > before.steps || now.running_sequences + now.waiting_sequences > 0) {
      log_period(before, now, std::chrono::duration<double>(end - start).count(), engine.plan(),
                 runtime.device_ledger().report());
    }
    before = now;
    start = end;
  }
}

}  // namespace

StatsLog::StatsLog(const Runtime& runtime, const Engine& engine)
    : thread_(log_until, std::cref(runtime), std::cref(engine)) {}

}  // namespace plimsoll
