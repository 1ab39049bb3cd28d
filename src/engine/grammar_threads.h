#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

namespace plimsoll {

// Threads with the stack that a Meter needs. They start when there is work and end when there is
// none, so an engine that masks nothing has none.
class GrammarThreads {
 public:
  explicit GrammarThreads(int most_threads) : most_threads_(most_threads) {}
  // Runs what is queued first.
  ~GrammarThreads();

  // A task must not throw. False if there is no thread and none can be started.
  [[nodiscard]] bool try_submit(std::function<void()> task);

 private:
  bool try_start_thread();
  void work();

  const int most_threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_;  // at most a task for each queued sequence
  int threads_ = 0;
  int idle_threads_ = 0;
  bool is_stopping_ = false;
};

}  // namespace plimsoll
