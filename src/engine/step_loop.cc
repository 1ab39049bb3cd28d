#include "engine/step_loop.h"

#include <algorithm>

#include "base/log.h"
#include "memory/host_memory.h"

namespace plimsoll {
namespace {

using namespace std::chrono_literals;

constexpr auto kRetryMappingAfter = 50ms;
// Long enough for whoever asked for memory, a refused client say, to come back for it.
constexpr auto kKeepClearAfterGivingBack = 3s;

std::chrono::steady_clock::duration from_seconds(double seconds) {
  constexpr double kLongestSeconds = 1e9;  // far from where the clock overflows
  return std::chrono::duration_cast<std::chrono::steady_clock::duration>(
      std::chrono::duration<double>(std::min(seconds, kLongestSeconds)));
}

}  // namespace

StepLoop::StepLoop(Dependencies dependencies)
    : with_(std::move(dependencies)),
      scheduler_(with_.runner.shape(), with_.options.enable_prefix_caching) {
  if (with_.options.reserve) {
    with_.runner.take_eagerly();
    if (!change_memory(scheduler_.take_all(with_.device_claim.available_bytes()))) {
      fail(ErrorKind::kUnavailable,
           "--reserve cannot take the whole limit on {}{}\n  lower the limit", with_.traits.name,
           with_.describe_holders());
    }
  }
  thread_ = std::thread([this] { run(); });
}

StepLoop::~StepLoop() {
  inbox_->post([&] { inbox_->mail.asks_to_stop = true; });
  thread_.join();
}

EngineStats StepLoop::stats() const {
  const std::lock_guard lock(inbox_->mutex);
  return published_stats_;
}

std::optional<std::string> StepLoop::health_problem() const {
  if (const std::lock_guard lock(inbox_->mutex); inbox_->closed_because) {
    return inbox_->closed_because->what();
  }
  if (!is_busy_) return std::nullopt;
  const std::chrono::duration<double> silence = Clock::now() - last_sign_of_life_.load();
  if (silence.count() < with_.options.stall_seconds) return std::nullopt;
  return fmt::format("a step on {} has been running for {:.0f} s, longer than --stall-timeout",
                     with_.traits.name, silence.count());
}

void StepLoop::run() {
  try {
    for (std::optional<Clock::time_point> wait_until; read_mail(wait_until);) {
      wait_until = advance();
      publish_stats();
    }
    drain();
    close(Error(ErrorKind::kUnavailable, "the engine is shutting down"));
  } catch (const std::exception& error) {
    log_error("the engine has failed: {}", error.what());
    close(Error(ErrorKind::kUnavailable,
                fmt::format("the engine has failed and must be restarted: {}", error.what())));
  }
}

bool StepLoop::read_mail(std::optional<Clock::time_point> wait_until) {
  Inbox::Mail mail;
  {
    std::unique_lock lock(inbox_->mutex);
    if (wait_until) {
      is_busy_ = false;
      inbox_->changed.wait_until(lock, *wait_until, [&] { return inbox_->has_mail; });
    }
    if (std::exchange(inbox_->has_mail, false)) mail = std::exchange(inbox_->mail, {});
  }
  last_sign_of_life_ = Clock::now();
  is_busy_ = true;

  for (std::shared_ptr<Job>& job : mail.arrivals) {
    job->start(scheduler_);
    counts_.prompt_tokens += job->prompt_tokens();
    jobs_.emplace(job->first_id(), std::move(job));
  }
  for (const SequenceId first_id : mail.cancellations) {
    if (const auto job = jobs_.find(first_id); job != jobs_.end()) {
      job->second->fail(Error(ErrorKind::kUnavailable, "the request was cancelled"), &scheduler_);
      forget(job);
    }
  }
  for (const std::function<void()>& command : mail.commands) {
    drain();
    command();
  }
  if (mail.asks_to_give_back && !with_.options.reserve) {
    change_memory(scheduler_.give_back());
    no_reuse_until_ = Clock::now() + kKeepClearAfterGivingBack;
  }
  return !mail.asks_to_stop;
}

std::optional<StepLoop::Clock::time_point> StepLoop::advance() {
  const Clock::time_point now = Clock::now();
  MemoryAllowance allowance{with_.device_claim.available_bytes(), now >= no_reuse_until_};
  if (now < no_growth_until_)
    allowance.headroom_bytes = std::min<int64_t>(allowance.headroom_bytes, 0);

  const Step& step = scheduler_.next_step(allowance);
  if (!step.memory.empty()) {
    if (!change_memory(step)) no_growth_until_ = now + kRetryMappingAfter;
    return std::nullopt;
  }
  if (step.has_work()) {
    with_.runner.launch(step);
    starved_since_.reset();
    if (scheduler_.steps_in_flight() < with_.traits.steps_in_flight) return std::nullopt;
  }
  if (scheduler_.steps_in_flight() > 0) {
    complete_step();
    return std::nullopt;
  }
  return jobs_.empty() ? rest() : starve();
}

std::optional<StepLoop::Clock::time_point> StepLoop::rest() {
  starved_since_.reset();
  if (!last_work_) return Clock::now() + 1h;
  const Clock::time_point due = *last_work_ + from_seconds(with_.options.idle_release_seconds);
  if (Clock::now() < due) return due;
  if (!with_.options.reserve) change_memory(scheduler_.give_back());
  trim_heap();
  last_work_.reset();
  return std::nullopt;
}

// The plan guarantees the oldest request its memory, so someone else has taken it.
StepLoop::Clock::time_point StepLoop::starve() {
  const Clock::time_point now = Clock::now();
  if (!starved_since_) starved_since_ = now;
  if (now - *starved_since_ < from_seconds(with_.options.memory_wait_seconds)) {
    return now + kRetryMappingAfter;
  }
  const std::string message = fmt::format(
      "the request waited {} s for memory on {}, which has been taken since the engine started{}\n"
      "  free that memory and try again, or start the engine with --reserve",
      with_.options.memory_wait_seconds, with_.traits.name, with_.describe_holders());
  log_warning("{}", message);
  const auto job = std::prev(jobs_.upper_bound(*scheduler_.oldest()));
  job->second->fail(Error(ErrorKind::kUnavailable, message), &scheduler_);
  forget(job);
  return now;
}

bool StepLoop::change_memory(const Step& step) {
  // The ledger has been repaid for what requests freed, but the heap may still hold it.
  if (with_.traits.is_host && !step.memory.map.empty()) trim_heap();
  const MappingReport report = with_.runner.apply(step.memory);
  scheduler_.record_mapping(report);
  last_work_ = Clock::now();
  return !report.was_refused;
}

void StepLoop::complete_step() {
  with_.runner.wait(results_);
  ++counts_.steps;
  for (const Outcome& outcome : scheduler_.complete_step(results_)) {
    auto job = jobs_.upper_bound(outcome.id);
    // An earlier outcome of this step may have failed the whole job.
    if (job == jobs_.begin()) continue;
    --job;
    if (outcome.id >= job->first + job->second->choice_count()) continue;
    counts_.generated_tokens += outcome.sample != nullptr ? 1 : 0;
    job->second->accept(outcome, scheduler_);
    if (job->second->is_done()) forget(job);
  }
  last_work_ = Clock::now();
}

void StepLoop::drain() {
  while (scheduler_.steps_in_flight() > 0) complete_step();
}

void StepLoop::forget(std::map<SequenceId, std::shared_ptr<Job>>::iterator job) {
  const int sequences = job->second->choice_count();
  jobs_.erase(job);
  const std::lock_guard lock(inbox_->mutex);
  inbox_->queued_sequences -= sequences;
}

void StepLoop::close(const Error& reason) {
  Inbox::Mail mail;
  {
    const std::lock_guard lock(inbox_->mutex);
    inbox_->closed_because = reason;
    mail = std::exchange(inbox_->mail, {});
  }
  for (const auto& [first_id, job] : jobs_) job->fail(reason, nullptr);
  for (const std::shared_ptr<Job>& job : mail.arrivals) job->fail(reason, nullptr);
  jobs_.clear();
}

void StepLoop::publish_stats() {
  counts_.running_sequences = scheduler_.running_count();
  counts_.waiting_sequences = scheduler_.waiting_count();
  counts_.preemptions = scheduler_.preemptions();
  counts_.cached_prompt_tokens = scheduler_.cached_prompt_tokens();
  const std::lock_guard lock(inbox_->mutex);
  published_stats_ = counts_;
}

}  // namespace plimsoll
