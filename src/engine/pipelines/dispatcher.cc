#include "engine/pipelines/dispatcher.h"

#include <algorithm>

#include "base/refusals.h"

namespace plimsoll {
namespace {

constexpr int kMostWaitingCalls = 4096;
constexpr auto kRoomTime = std::chrono::milliseconds(1);
constexpr auto kSweepTime = std::chrono::milliseconds(5);

}  // namespace

Dispatcher::Dispatcher(Parts parts, const PipelineServiceOptions& options)
    : parts_(parts), housekeeper_(parts.memory, parts.gpu, options), thread_([this] { work(); }) {}

Dispatcher::~Dispatcher() {
  const std::lock_guard lock(mutex_);
  PLIMSOLL_CHECK(queues_.empty());
  is_stopping_ = true;
  changed_.notify_one();
}

void Dispatcher::add(PipelineQueue& queue) {
  Lock lock(mutex_);
  queues_.push_back(&queue);
  if (housekeeper_.is_told_to_sleep()) return;
  housekeeper_.note_use();
  if (queue.uses_gpu()) housekeeper_.ask_to_open_gpu();
  wait_for_tidying(lock);
  housekeeper_.restart_idle_time();
}

void Dispatcher::remove(PipelineQueue& queue) {
  const Error reason(ErrorKind::kUnavailable,
                     fmt::format("'{}' was unloaded before the request ended", queue.serving.name));
  Lock lock(mutex_);
  queues_.remove(&queue);
  ++leaving_queues_;
  const auto waiting = std::exchange(queue.waiting, {});
  const auto running = queue.running;
  waiting_calls_ -= static_cast<int>(waiting.size());
  lock.unlock();
  for (const std::shared_ptr<Call>& call : running) call->fail(reason);
  for (const std::shared_ptr<Call>& call : waiting) {
    call->fail(reason);
    call->answer();
  }
  lock.lock();
  settled_.wait(lock, [&] { return queue.running.empty(); });
  --leaving_queues_;
  housekeeper_.ask_to_release();
  wait_for_tidying(lock);
}

void Dispatcher::wait_for_tidying(Lock& lock) {
  const int64_t round = housekeeper_.ask_for_round();
  has_news_ = true;
  changed_.notify_one();
  settled_.wait(lock, [&] { return housekeeper_.has_done(round); });
}

void Dispatcher::submit(PipelineQueue& queue, std::shared_ptr<Call> call) {
  const std::lock_guard lock(mutex_);
  if (housekeeper_.is_told_to_sleep()) {
    fail(ErrorKind::kAsleep, "the server is asleep; POST /wake_up, then send the request again");
  }
  const int most_calls = queue.serving.batching.max_queue_size;
  if (most_calls > 0 && std::ssize(queue.waiting) >= most_calls) {
    fail(ErrorKind::kUnavailable, "Exceeds maximum queue size");
  }
  if (waiting_calls_ >= kMostWaitingCalls) {
    fail(ErrorKind::kOverloaded, "{} requests are waiting already; try again shortly",
         waiting_calls_);
  }
  queue.waiting.push_back(std::move(call));
  ++waiting_calls_;
  housekeeper_.note_use();
  has_news_ = true;
  changed_.notify_one();
}

PipelineCounts Dispatcher::counts(const PipelineQueue& queue) const {
  const std::lock_guard lock(mutex_);
  return {static_cast<int>(queue.waiting.size()), queue.batches_by_size};
}

PipelineServiceStats Dispatcher::stats() const {
  const std::lock_guard lock(mutex_);
  return {waiting_calls_, running_calls_};
}

EngineState Dispatcher::state() const {
  const std::lock_guard lock(mutex_);
  if (has_calls()) return EngineState::kBusy;
  return housekeeper_.is_asleep() ? EngineState::kAsleep : EngineState::kIdle;
}

void Dispatcher::give_back() {
  const std::lock_guard lock(mutex_);
  housekeeper_.offer_to_release();
  has_news_ = true;
  changed_.notify_one();
}

std::future<void> Dispatcher::sleep() {
  const std::lock_guard lock(mutex_);
  has_news_ = true;
  changed_.notify_one();
  return housekeeper_.sleep();
}

void Dispatcher::wake_up() {
  const std::lock_guard lock(mutex_);
  housekeeper_.wake_up();
}

void Dispatcher::work() {
  Lock lock(mutex_);
  while (!is_stopping_) {
    has_news_ = false;
    sweep(lock);
    const std::optional<Clock::time_point> due = dispatch_next();
    admit(lock);
    tidy(lock);
    const auto usual_pause = waiting_calls_ > 0 ? kSweepTime : Housekeeper::kPeriod;
    const Clock::time_point next = Clock::now() + (unadmitted_.empty() ? usual_pause : kRoomTime);
    changed_.wait_until(lock, std::min(next, due.value_or(next)),
                        [&] { return has_news_ || is_stopping_; });
  }
}

// Takes out the waiting calls that are cancelled or late.
void Dispatcher::sweep(Lock& lock) {
  const Clock::time_point now = Clock::now();
  if (now - swept_at_ < kSweepTime) return;
  swept_at_ = now;
  std::vector<std::shared_ptr<Call>> ended;
  for (PipelineQueue* const queue : queues_) {
    waiting_calls_ -= static_cast<int>(std::erase_if(queue->waiting, [&](const auto& call) {
      const int64_t timeout_us =
          call->timeout_us() > 0 ? call->timeout_us() : queue->serving.batching.timeout_us;
      const int64_t waited_us = (now - call->waiting().arrival) / std::chrono::microseconds(1);
      if (!call->has_ended() && (timeout_us == 0 || waited_us < timeout_us)) return false;
      ended.push_back(call);
      return true;
    }));
  }
  if (ended.empty()) return;
  lock.unlock();
  for (const std::shared_ptr<Call>& call : ended) {
    call->time_out();
    call->answer();
  }
  lock.lock();
}

std::optional<Dispatcher::Clock::time_point> Dispatcher::dispatch_next() {
  if (running_samples_ >= parts_.most_running_samples) return std::nullopt;
  std::optional<Clock::time_point> due;
  for (auto turn = queues_.begin(); turn != queues_.end(); ++turn) {
    PipelineQueue& queue = **turn;
    if (std::ranges::count(unadmitted_, &queue, &Member::queue) > 0) continue;
    BatchChooser chooser(queue.serving.batching);
    for (const std::shared_ptr<Call>& call : queue.waiting) {
      if (!chooser.add(call->waiting())) break;
    }
    const BatchChoice choice = chooser.choose(Clock::now());
    if (choice.due) due = std::min(*choice.due, due.value_or(*choice.due));
    if (choice.call_count == 0) continue;

    queues_.splice(queues_.end(), queues_, turn);
    const auto batch = std::make_shared<Batch>(Batch{.unfinished_calls = choice.call_count});
    for (int taken = 0; taken < choice.call_count; ++taken) {
      batch->sample_count += queue.waiting.front()->sample_count();
      queue.running.push_back(std::move(queue.waiting.front()));
      unadmitted_.push_back({&queue, std::prev(queue.running.end()), batch});
      queue.waiting.pop_front();
    }
    waiting_calls_ -= choice.call_count;
    running_calls_ += choice.call_count;
    return Clock::now();
  }
  return due;
}

// A queue's calls start in order, but one that lacks room holds up no other queue.
void Dispatcher::admit(Lock& lock) {
  if (unadmitted_.empty()) return;
  lock.unlock();
  std::vector<Member> left;
  for (Member& member : unadmitted_) {
    const bool must_wait =
        std::ranges::count(left, member.queue, &Member::queue) > 0 && !(*member.place)->has_ended();
    if (must_wait || !try_start(member)) left.push_back(std::move(member));
  }
  unadmitted_ = std::move(left);
  lock.lock();
}

bool Dispatcher::try_start(Member& member) {
  const std::shared_ptr<Call> call = *member.place;
  try {
    if (!call->has_ended()) {
      if (!std::exchange(member.is_prepared, true)) {
        call->prepare(member.queue->uses_gpu() && parts_.gpu.try_open());
      }
      const BufferPool::Buffer buffer = parts_.memory.try_take_reply(
          call->output_bytes(), call->wants_gpu(), member.batch->started_at);
      if (!buffer) return false;
      call->attach_outputs(buffer);
    }
  } catch (const Error& error) {
    call->fail(error);
  } catch (const std::exception& error) {
    call->fail(as_error(error));
  }
  if (call->has_ended()) {
    complete(member);
    return true;
  }
  member.running_samples = call->sample_count();
  {
    const std::lock_guard lock(mutex_);
    running_samples_ += member.running_samples;
    has_news_ = true;  // its queue may go on
  }
  const auto on_finished = [this, member] { complete(member); };
  std::vector<Sample> samples;
  samples.reserve(call->sample_count());
  for (int index = 0; index < call->sample_count(); ++index) {
    samples.push_back({call, index, on_finished});
  }
  parts_.samples.push(std::move(samples));
  return true;
}

void Dispatcher::complete(const Member& member) {
  PipelineQueue& queue = *member.queue;
  Batch& batch = *member.batch;
  const std::shared_ptr<Call> call = *member.place;
  Lock lock(mutex_);
  // Before the answer, so that statistics never lag behind what a client has seen.
  if (--batch.unfinished_calls == 0) {
    BatchCount& count = queue.batches_by_size[batch.sample_count];
    ++count.batches;
    count.compute_time += Clock::now() - batch.started_at;
  }
  lock.unlock();
  call->answer();
  lock.lock();
  queue.running.erase(member.place);
  --running_calls_;
  running_samples_ -= member.running_samples;
  housekeeper_.note_call_ended();
  has_news_ = true;
  changed_.notify_one();
  settled_.notify_all();
}

void Dispatcher::tidy(Lock& lock) {
  if (!housekeeper_.is_due()) return;
  const Housekeeper::Chores chores =
      housekeeper_.choose({.has_calls = has_calls(),
                           .needs_gpu = std::ranges::any_of(queues_, &PipelineQueue::uses_gpu),
                           .has_leaving_queues = leaving_queues_ > 0});
  lock.unlock();
  housekeeper_.carry_out(chores);
  lock.lock();
  housekeeper_.finish(chores, has_calls());
  settled_.notify_all();
}

}  // namespace plimsoll
