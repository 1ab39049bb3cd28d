// The loop itself. Sleeping, pausing and the other commands are in step_loop_commands.cc, and
// taking turns with other models is in step_loop_turns.cc.

#include "engine/step_loop.h"

#include <algorithm>
#include <bit>

#include "base/log.h"
#include "base/refusals.h"
#include "engine/machine.h"
#include "engine/mask_maker.h"
#include "memory/host_memory.h"

namespace plimsoll {
namespace {

using namespace std::chrono_literals;

constexpr auto kRetryMappingAfter = 50ms;
constexpr auto kRetryMappingWithin = 1s;
constexpr auto kShortageEndsAfter = 1s;
constexpr auto kRetryWakingAfter = 250ms;
constexpr auto kUntilNextLetter = 24h;

std::chrono::steady_clock::duration from_seconds(double seconds) {
  constexpr double kLongestSeconds = 1e9;  // far from where the clock overflows
  return std::chrono::duration_cast<std::chrono::steady_clock::duration>(
      std::chrono::duration<double>(std::min(seconds, kLongestSeconds)));
}

int64_t live_bytes(const CacheBook& cache) {
  int64_t bytes = 0;
  for (int index = 0; index < cache.group_count(); ++index) {
    const CacheGroup& group = cache.group(index);
    if (group.holds_states()) continue;  // the metric is a share of the KV cache
    const BlockPool& pool = cache.pool(index);
    bytes +=
        (pool.slab_count() * group.blocks_per_slab - pool.available_blocks()) * group.block_bytes();
  }
  return bytes;
}

Error asleep_error() {
  return {ErrorKind::kAsleep,
          "the engine has been put to sleep; wake it with wake_up() or POST /wake_up"};
}

}  // namespace

StepLoop::StepLoop(const Runtime& runtime, Residency& residency, const EngineOptions& options,
                   MaskMaker& mask_maker, std::shared_ptr<const ImageProcessor> image_processor,
                   const Claim& decoding_claim, Seat* seat)
    : runtime_(runtime),
      traits_(runtime.machine().sizing->traits()),
      residency_(residency),
      seat_(seat),
      most_steps_in_flight_(residency.shape().stages - 1 + traits_.steps_in_flight),
      options_(options),
      mask_maker_(mask_maker),
      scheduler_(make_scheduler()),
      image_feeder_(std::move(image_processor), decoding_claim, inbox_),
      counts_{.shares_prefixes = options.enable_prefix_caching},
      jobs_(scheduler_, counts_.requests),
      published_stats_(counts_) {
  take_reserve();
  residency.set_alarm([inbox = inbox_] { inbox->wake_reader(); });
  if (seat != nullptr) seat->set_alarm([inbox = inbox_] { inbox->wake_reader(); });
  publish();
  thread_ = std::thread([this] { run(); });
}

// Always at the same address.
Scheduler& StepLoop::make_scheduler() {
  return scheduler_place_.emplace(
      residency_.shape(), options_.enable_prefix_caching, SnapshotSpacing{},
      options_.fit.max_num_batched_tokens ? StepSize::kAlwaysFull : StepSize::kAdaptive);
}

StepLoop::~StepLoop() {
  is_stopping_ = true;
  inbox_->wake_reader();
  thread_.join();
}

void StepLoop::submit(std::shared_ptr<Job> job, GenerationState& state) {
  Inbox& inbox = *inbox_;
  const int sequences = job->choice_count();
  const int most = options_.max_queued_sequences;
  if (sequences > most) {
    fail(ErrorKind::kDoesNotFit, "n is {}, but the queue holds {} (--max-num-queued-reqs)",
         sequences, most);
  }
  inbox.post([&] {
    if (inbox.closed_because) throw Error(*inbox.closed_because);
    if (inbox.is_told_to_sleep) throw asleep_error();
    if (inbox.queued_sequences + sequences > most) {
      fail(ErrorKind::kOverloaded,
           "the queue is full, with {} of {} sequences (--max-num-queued-reqs); try again shortly",
           inbox.queued_sequences, most);
    }
    inbox.letters.reserve(std::bit_ceil(inbox.letters.size() + 1));  // while it can still fail
    inbox.queued_sequences += sequences;
    state.first_id = std::exchange(inbox.next_id, inbox.next_id + sequences);
    return std::move(job);
  });
}

ReplicaLoad StepLoop::load(int more_sequences) const {
  const std::lock_guard lock(inbox_->mutex);
  const int sequences = inbox_->queued_sequences;
  return {sequences, state_ == EngineState::kAsleep,
          !inbox_->closed_because && sequences + more_sequences <= options_.max_queued_sequences};
}

EngineStats StepLoop::stats() const {
  const std::lock_guard lock(inbox_->mutex);
  return published_stats_;
}

std::optional<std::string> StepLoop::health_problem() const {
  if (const std::lock_guard lock(inbox_->mutex); inbox_->closed_because) {
    return inbox_->closed_because->what();
  }
  return watchdog_.problem(options_.stall_seconds, traits_.name);
}

std::optional<std::string> StepLoop::waking_problem() const {
  const std::lock_guard lock(inbox_->mutex);
  return waking_problem_;
}

void StepLoop::set_waking_problem(std::optional<std::string> problem) {
  const std::lock_guard lock(inbox_->mutex);
  waking_problem_ = std::move(problem);
}

void StepLoop::run() {
  try {
    for (WaitUntil wait_until; !is_stopping_;) take_turn(wait_until);
    drain();
    close(Error(ErrorKind::kUnavailable, "the engine is shutting down"));
  } catch (const std::exception& error) {
    log_error("the engine has failed: {}", cause_of(error));
    state_ = EngineState::kFailed;
    close(Error(ErrorKind::kUnavailable,
                fmt::format("the engine has failed and must be restarted: {}", cause_of(error))));
    residency_.sleep();  // a dead engine holds nothing
    if (seat_ != nullptr) seat_->leave();
  }
}

void StepLoop::take_turn(WaitUntil& wait_until) {
  try {
    read_letters(std::exchange(wait_until, std::nullopt));
    if (is_stopping_) return;
    wait_until = advance();
    publish();
  } catch (const std::exception& error) {
    // Ranks may have been left in the middle of a message.
    if (!is_refusal(error) || options_.fit.split.all_ranks() > 1) throw;
    start_afresh(as_error(error));
  }
  watchdog_.end_turn();
}

// The system has refused something in the middle of the scheduler's or the runner's work, so
// neither can be trusted. The next request wakes new ones.
void StepLoop::start_afresh(const Error& cause) {
  log_warning("{}", cause.what());
  abandon_jobs(cause);
  launch_times_.clear();
  make_scheduler();
  fall_asleep();
  if (halting_) halting_->fail(cause);
  halting_.reset();
  publish();
}

// Those that have been taken from the inbox.
void StepLoop::abandon_jobs(const Error& reason) {
  for (size_t index = read_letter_count_; index < letters_.size(); ++index) {
    if (const auto* const job = std::get_if<std::shared_ptr<Job>>(&letters_[index])) {
      jobs_.hold(*job);
      letters_[index] = Inbox::Command([] {});
    }
  }
  jobs_.abandon_all(reason);
}

void StepLoop::read_letters(WaitUntil wait_until) {
  if (letters_.empty()) {
    std::unique_lock lock(inbox_->mutex);
    if (wait_until) {
      inbox_->changed.wait_until(lock, *wait_until, [&] { return !inbox_->letters.empty(); });
    }
    letters_.swap(inbox_->letters);
  }
  watchdog_.begin(Watchdog::Work::kUpkeep);
  while (read_letter_count_ < letters_.size()) {
    Inbox::Letter& letter = letters_[read_letter_count_];
    // A job must not be lost if this fails, and nothing else must be read twice.
    if (const auto* const job = std::get_if<std::shared_ptr<Job>>(&letter)) receive(*job);
    Inbox::Letter taken = std::move(letter);
    ++read_letter_count_;
    read_letter(taken);
  }
  letters_ = {};
  read_letter_count_ = 0;
}

void StepLoop::read_letter(Inbox::Letter& letter) {
  if (const auto* const cancellation = std::get_if<Inbox::Cancellation>(&letter)) {
    jobs_.fail(cancellation->first_id, Error(ErrorKind::kUnavailable, "the request was cancelled"),
               RequestEnd::kAbort);
  } else if (const auto* const news = std::get_if<Inbox::MaskNews>(&letter)) {
    jobs_.accept_mask(*news);
    last_work_ = Clock::now();  // even a refused format has left something in a cache
    has_caches_to_release_ = true;
    if (!residency_.is_awake()) mask_maker_.drop_caches();  // compiling went on into the sleep
  } else if (const auto* const command = std::get_if<Inbox::Command>(&letter)) {
    (*command)();
  }
}

void StepLoop::receive(const std::shared_ptr<Job>& job) {
  counts_.prompt_tokens += job->prompt_tokens();
  jobs_.hold(job);
  if (starts_new_jobs()) jobs_.start_held();
  // Behind a failed wake_up().
  if (order_ == Order::kSleep) jobs_.fail(job->first_id(), asleep_error());
}

void StepLoop::close(const Error& reason) {
  {
    const std::lock_guard lock(inbox_->mutex);
    inbox_->closed_because = reason;
    std::ranges::move(inbox_->letters, std::back_inserter(letters_));
    inbox_->letters.clear();
  }
  abandon_jobs(reason);
  letters_.clear();
  halting_.reset();
  counts_.running_sequences = counts_.waiting_sequences = 0;
  counts_.live_cache_bytes = 0;
  const std::lock_guard lock(inbox_->mutex);
  published_stats_ = counts_;
}

void StepLoop::publish() {
  if (!residency_.is_awake()) {
    state_ = EngineState::kAsleep;
  } else if (order_ == Order::kPause && !halting_) {
    state_ = EngineState::kPaused;
  } else {
    state_ = jobs_.has_started_jobs() ? EngineState::kBusy : EngineState::kIdle;
  }
  is_told_to_halt_ = order_ != Order::kRun && !halting_;
  counts_.running_sequences = scheduler_.running_count();
  counts_.waiting_sequences = scheduler_.waiting_count() + jobs_.held_sequences();
  counts_.live_cache_bytes = live_bytes(scheduler_.cache());
  counts_.decoded_images = image_feeder_.decoded_images();
  counts_.encoded_image_tokens = scheduler_.encoded_image_tokens();
  counts_.preemptions = scheduler_.preemptions();
  counts_.cached_prompt_tokens = scheduler_.cached_prompt_tokens();
  const std::lock_guard lock(inbox_->mutex);
  published_stats_ = counts_;
  // Senders set this ahead of their commands, but a wake_up() can fail.
  if (inbox_->letters.empty()) inbox_->is_told_to_sleep = order_ == Order::kSleep;
}

void StepLoop::collect_images() {
  for (const ImageFeeder::Failure& failure : image_feeder_.collect()) {
    jobs_.fail(failure.owner, failure.error);
  }
  if (!jobs_.has_started_jobs() || (order_ != Order::kRun && !halting_)) image_feeder_.want({});
}

StepLoop::WaitUntil StepLoop::advance() {
  try {
    residency_.check();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnavailable) throw;
    abandon_steps(error);
  }
  collect_images();
  if (halting_ && !jobs_.has_started_jobs()) finish_halting();
  if (seat_ != nullptr) keep_to_turns();
  if (order_ != Order::kRun && !halting_) return Clock::now() + kUntilNextLetter;
  if (!jobs_.has_started_jobs() && scheduler_.steps_in_flight() == 0 && !is_summoned_)
    return rest();
  if (!residency_.is_awake()) return wake_for_request();
  watchdog_.begin(Watchdog::Work::kStep);
  try {
    return step();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnavailable) throw;
    abandon_steps(error);
    return std::nullopt;
  }
}

StepLoop::WaitUntil StepLoop::step() {
  const Clock::time_point now = Clock::now();
  MemoryAllowance allowance{headroom_bytes(), now >= no_reuse_until_};
  if (now < no_growth_until_) {
    allowance.headroom_bytes = std::min<int64_t>(allowance.headroom_bytes, 0);
  }
  const Step& step = scheduler_.next_step(allowance);
  if (!step.memory.empty()) {
    if (change_memory(step).was_refused) {
      // A refusal can be slow, and computing gets as much time again before the next try.
      const Clock::time_point end = Clock::now();
      no_growth_until_ =
          end + std::clamp<Clock::duration>(end - now, kRetryMappingAfter, kRetryMappingWithin);
    }
    watchdog_.note_only_preparing();
    return std::nullopt;
  }
  if (step.has_work()) {
    launch_times_.push_back(now);
    residency_.launch(step);
  }
  // After the launch, which was the last to read the pixels of what it encodes.
  image_feeder_.want(scheduler_.wanted_images());
  if (step.has_work()) {
    const auto tokens = static_cast<double>(step.batch.tokens.size());
    if (tokens > 0) counts_.requests.step_tokens.observe(tokens);
    // While mappings are refused, each request that is too large must not start the wait afresh.
    if (now > no_growth_until_ + kShortageEndsAfter) starved_since_.reset();
    if (scheduler_.steps_in_flight() < most_steps_in_flight_) return std::nullopt;
  }
  if (scheduler_.steps_in_flight() > 0) {
    complete_step();
    return std::nullopt;
  }
  if (scheduler_.awaits_masks() || image_feeder_.is_busy()) {
    watchdog_.note_only_preparing();
    return now + kRetryMappingAfter;  // or sooner, for a letter
  }
  // The plan guarantees the oldest request its memory, so someone else has taken it.
  return starve(fmt::format("memory on {} has been taken since the engine started", traits_.name),
                kRetryMappingAfter);
}

// A library found no memory in the middle of a step, so what the device holds is unknown. The next
// request builds it again.
void StepLoop::abandon_steps(const Error& cause) {
  const std::string message = cause.what() + runtime_.describe_holders();
  log_warning("{}", message);
  jobs_.fail_all(Error(ErrorKind::kUnavailable, message));
  scheduler_.abandon_steps();
  launch_times_.clear();
  fall_asleep();
}

StepLoop::WaitUntil StepLoop::rest() {
  starved_since_.reset();
  const Clock::time_point now = Clock::now();
  Clock::time_point next = now + kUntilNextLetter;
  if (!residency_.is_awake()) return next;
  if (options_.sleep_after_seconds) {
    const Clock::time_point due = last_work_ + from_seconds(*options_.sleep_after_seconds);
    if (now >= due) {
      fall_asleep();
      log_info("Asleep after {} s without work. The next request wakes the model.",
               *options_.sleep_after_seconds);
      return next;
    }
    next = std::min(next, due);
  }
  if (has_caches_to_release_) {
    const Clock::time_point due = last_work_ + from_seconds(options_.idle_release_seconds);
    if (now < due && (seat_ == nullptr || !seat_->is_pressed())) return std::min(next, due);
    if (!options_.reserve) change_memory(scheduler_.release_idle());
    mask_maker_.drop_caches();
    trim_heap();
    has_caches_to_release_ = false;
  }
  return next;
}

StepLoop::WaitUntil StepLoop::wake_for_request() {
  // A neighbour's shortage is waited out without a seat, which others can use meanwhile.
  if (Clock::now() < no_waking_until_) return no_waking_until_;
  try {
    const Seat::Outcome outcome = seat_ != nullptr ? seat_->try_to_sit() : Seat::Outcome::kSeated;
    if (outcome == Seat::Outcome::kNotYet) return Clock::now() + kRetryMappingAfter;
    if (outcome == Seat::Outcome::kNoRoom) {
      fail(ErrorKind::kDoesNotFit,
           "requests and libraries hold the room that the model needs to wake");
    }
    wake();
    set_waking_problem(std::nullopt);
    failed_wakings_ = 0;
    return std::nullopt;
  } catch (const Error& error) {
    return fail_to_wake(error);
  }
}

StepLoop::WaitUntil StepLoop::fail_to_wake(const Error& cause) {
  set_waking_problem(cause.what());
  is_summoned_ = false;
  const bool may_pass =
      cause.kind() == ErrorKind::kUnavailable || cause.kind() == ErrorKind::kDoesNotFit;
  if (seat_ != nullptr) {
    seat_->leave();
    // Each try may send a healthy model to sleep.
    constexpr int kMostDoublings = 4;
    no_waking_until_ =
        Clock::now() + kRetryWakingAfter * (1 << std::min(failed_wakings_++, kMostDoublings));
  }
  if (!may_pass) {
    log_error("the engine cannot wake: {}", cause.what());
    jobs_.fail_all(Error(
        ErrorKind::kUnavailable,
        fmt::format("the engine cannot wake: {}{}", cause.what(), runtime_.describe_holders())));
  }
  while (scheduler_.oldest()) {
    if (const WaitUntil later = starve(cause.what(), kRetryWakingAfter)) return later;
  }
  return std::nullopt;
}

// Fails, oldest first, the requests that have been without memory for as long as they may wait.
StepLoop::WaitUntil StepLoop::starve(const std::string& cause, Clock::duration retry_after) {
  const Clock::time_point now = Clock::now();
  if (!starved_since_) {
    starved_since_ = now;
    has_logged_starving_ = false;
  }
  const SequenceId oldest = *scheduler_.oldest();
  const Clock::time_point due = std::max(*starved_since_, jobs_.start_time(oldest)) +
                                from_seconds(options_.memory_wait_seconds);
  if (now < due) return now + retry_after;
  const std::string message = fmt::format(
      "the request has no memory to go on with, after {} s of shortage: {}{}\n"
      "  try again once that memory is free; --reserve keeps it from being taken",
      options_.memory_wait_seconds, cause, runtime_.describe_holders());
  if (!std::exchange(has_logged_starving_, true)) log_warning("{}", message);
  jobs_.fail(oldest, Error(ErrorKind::kUnavailable, message));
  return std::nullopt;
}

MappingReport StepLoop::change_memory(const Step& step, Pace pace) {
  // The ledger has been repaid for what requests freed, but the heap may still hold it.
  if (traits_.is_host && !step.memory.map.empty()) trim_heap();
  const MappingReport report = mapped_ =
      pace == Pace::kAtOnce ? residency_.apply(step.memory) : apply_in_pieces(step.memory);
  scheduler_.record_mapping(report);
  has_caches_to_release_ = true;
  return report;
}

void StepLoop::complete_step() {
  residency_.wait(results_);
  ++counts_.steps;
  const StepTimes times{launch_times_.front(), Clock::now()};
  launch_times_.pop_front();
  for (const Outcome& outcome : scheduler_.complete_step(results_)) {
    counts_.generated_tokens += outcome.sample != nullptr ? 1 : 0;
    jobs_.accept(outcome, times);
  }
  mask_maker_.wait_briefly();
  last_work_ = Clock::now();
  has_caches_to_release_ = true;
}

void StepLoop::drain() {
  while (scheduler_.steps_in_flight() > 0) {
    watchdog_.begin(Watchdog::Work::kStep);
    complete_step();
  }
}

}  // namespace plimsoll
