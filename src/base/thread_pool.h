#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace plimsoll {

// The cores that this process may use: its affinity mask, cut to its cgroup's CPU quota.
int usable_core_count();

// A fixed number of threads behind a bounded queue.
class ThreadPool {
 public:
  ThreadPool(int thread_count, size_t max_queued_tasks);
  // Runs what is queued, then joins.
  ~ThreadPool();

  // False when the queue is full. A task must not throw.
  [[nodiscard]] bool try_submit(std::function<void()> task);

  int thread_count() const { return static_cast<int>(threads_.size()); }

 private:
  void work();

  const size_t max_queued_tasks_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace plimsoll
