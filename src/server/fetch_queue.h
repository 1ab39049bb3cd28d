#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "server/common/worker_queue.h"

namespace plimsoll {

// For requests that wait for other servers, so that a slow one holds up no worker. Its threads
// start with the first such request.
class FetchQueue {
 public:
  using MakeReply = std::function<std::unique_ptr<http::Reply>(
      const http::Waker&, const std::function<bool()>& is_cancelled)>;

  // Ends the fetches that have begun.
  ~FetchQueue() { is_closing_ = true; }

  std::unique_ptr<http::Reply> answer(http::Waker wake, MakeReply make_reply) {
    std::call_once(has_started_,
                   [this] { queue_.emplace(pool_.emplace(kThreads, kThreads), kThreads); });
    const std::stop_source abandonment;
    const auto work = [this, make_reply = std::move(make_reply), token = abandonment.get_token()](
                          const http::Request&, const http::Waker& waker) {
      return make_reply(waker, [&] { return is_closing_ || token.stop_requested(); });
    };
    return queue_->answer({}, std::move(wake), work, abandonment);
  }

 private:
  static constexpr int kThreads = 32;

  std::atomic<bool> is_closing_ = false;
  std::once_flag has_started_;
  std::optional<ThreadPool> pool_;
  std::optional<WorkerQueue> queue_;
};

}  // namespace plimsoll
