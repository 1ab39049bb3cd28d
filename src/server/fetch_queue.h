#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "server/worker_queue.h"

namespace plimsoll {

// For requests that wait for other servers, so that a slow one holds up no worker. Its threads
// start with the first such request.
class FetchQueue {
 public:
  // Ends the fetches that have begun.
  ~FetchQueue() { is_closing_ = true; }

  std::unique_ptr<http::Reply> answer(http::Waker wake, WorkerQueue::MakeReply make_reply) {
    std::call_once(has_started_,
                   [this] { queue_.emplace(pool_.emplace(kThreads, kThreads), kThreads); });
    return queue_->answer({}, std::move(wake), std::move(make_reply));
  }

  bool is_closing() const { return is_closing_; }

 private:
  static constexpr int kThreads = 32;

  std::atomic<bool> is_closing_ = false;
  std::once_flag has_started_;
  std::optional<ThreadPool> pool_;
  std::optional<WorkerQueue> queue_;
};

}  // namespace plimsoll
