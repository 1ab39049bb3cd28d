#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>

#include "base/thread_pool.h"
#include "server/http/message.h"

namespace plimsoll {

// Makes replies on a thread pool, a few at a time: tokenizing briefly takes fifty times a text's
// size, so a burst spread over many cores would be refused for memory. Waiting requests are charged
// already, and that bounds the queue.
class WorkerQueue {
 public:
  using MakeReply = std::function<std::unique_ptr<http::Reply>(http::Request, const http::Waker&)>;

  explicit WorkerQueue(ThreadPool& pool, int most_runners = 4)
      : pool_(pool), most_runners_(most_runners) {}
  // Waits for the work that has begun.
  ~WorkerQueue();

  // A Reply that stands for what `make_reply` returns or throws. If it is destroyed before its
  // turn, the work is skipped. `abandonment` is requested to stop once nobody waits for the work.
  std::unique_ptr<http::Reply> answer(
      http::Request request, http::Waker wake, MakeReply make_reply,
      std::stop_source abandonment = std::stop_source(std::nostopstate));

 private:
  struct Job;
  class PendingReply;

  void run_jobs();

  ThreadPool& pool_;
  const int most_runners_;
  std::mutex mutex_;
  std::condition_variable became_idle_;
  std::deque<std::weak_ptr<Job>> jobs_;
  int runner_count_ = 0;
};

}  // namespace plimsoll
