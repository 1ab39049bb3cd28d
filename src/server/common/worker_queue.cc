#include "server/common/worker_queue.h"

#include <atomic>
#include <utility>

#include "server/common/api_error.h"

namespace plimsoll {

// Owned by its PendingReply, and by a worker while that runs it.
struct WorkerQueue::Job {
  http::Request request;
  http::Waker wake;
  MakeReply make_reply;
  std::unique_ptr<http::Reply> result;
  std::atomic<bool> is_done = false;

  void run() {
    try {
      result = make_reply(std::move(request), wake);
    } catch (const std::exception& error) {
      result = ApiError::from(error).reply();
    }
    is_done = true;
    wake();
  }
};

class WorkerQueue::PendingReply final : public http::Reply {
 public:
  PendingReply(std::shared_ptr<Job> job, std::stop_source abandonment)
      : job_(std::move(job)), abandonment_(std::move(abandonment)) {}
  ~PendingReply() override { abandonment_.request_stop(); }

  std::optional<http::ReplyHead> head() override {
    if (job_ && job_->is_done) adopt(std::move(job_->result));
    return reply_ ? reply_->head() : std::nullopt;
  }

  http::Piece pull() override { return reply_->pull(); }

  bool needs_polling() const override { return reply_ && reply_->needs_polling(); }

  void interrupt(const Error& reason) override {
    if (reply_) {
      reply_->interrupt(reason);
    } else {
      adopt(ApiError::from(reason).reply());
    }
  }

 private:
  void adopt(std::unique_ptr<http::Reply> reply) {
    reply_ = std::move(reply);
    job_.reset();
    abandonment_.request_stop();
  }

  std::shared_ptr<Job> job_;
  std::stop_source abandonment_;
  std::unique_ptr<http::Reply> reply_;
};

WorkerQueue::~WorkerQueue() {
  std::unique_lock lock(mutex_);
  became_idle_.wait(lock, [this] { return runner_count_ == 0; });
}

std::unique_ptr<http::Reply> WorkerQueue::answer(http::Request request, http::Waker wake,
                                                 MakeReply make_reply,
                                                 std::stop_source abandonment) {
  auto job = std::make_shared<Job>();
  job->request = std::move(request);
  job->wake = std::move(wake);
  job->make_reply = std::move(make_reply);

  const std::lock_guard lock(mutex_);
  if (runner_count_ < most_runners_ && pool_.try_submit([this] { run_jobs(); })) ++runner_count_;
  if (runner_count_ == 0) fail(ErrorKind::kOverloaded, "every worker is busy; try again shortly");
  // Clients that come and go while the workers are busy must not make the queue grow.
  while (!jobs_.empty() && jobs_.back().expired()) jobs_.pop_back();
  jobs_.push_back(job);
  return std::make_unique<PendingReply>(std::move(job), std::move(abandonment));
}

void WorkerQueue::run_jobs() {
  std::unique_lock lock(mutex_);
  while (!jobs_.empty()) {
    std::shared_ptr<Job> job = jobs_.front().lock();
    jobs_.pop_front();
    lock.unlock();
    if (job) job->run();
    job.reset();
    lock.lock();
  }
  --runner_count_;
  became_idle_.notify_all();
}

}  // namespace plimsoll
