#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

#include "base/byte_size.h"

namespace plimsoll::cpu {

// Fork and join for jobs of microseconds. Whoever is running takes the next task, and nobody waits
// for a thread that holds none, so a thread that has lost its core delays little.
class ThreadTeam {
 public:
  // Too small for a huge page, so this also bounds what is resident.
  static constexpr int64_t kStackBytes = 256 * kKiB;

  // The caller of run() is one of the `size` members.
  explicit ThreadTeam(int size);
  ~ThreadTeam();
  ThreadTeam(const ThreadTeam&) = delete;
  ThreadTeam& operator=(const ThreadTeam&) = delete;

  int size() const { return size_; }

  // Calls work(task, member) for every task, starting them in order. `work` must not throw. Callers
  // on different threads take turns.
  template <typename Work>
  void run(int task_count, const Work& work) {
    if (task_count <= 1 || size_ == 1) {
      for (int task = 0; task < task_count; ++task) work(task, 0);
      return;
    }
    share({task_count, &work, [](const void* context, int task, int member) {
             (*static_cast<const Work*>(context))(task, member);
           }});
  }

 private:
  struct Job {
    int task_count = 0;
    const void* context = nullptr;
    void (*call)(const void* context, int task, int member) = nullptr;
  };

  // A number that threads wait on, spinning briefly and then asleep.
  class alignas(64) Signal {
   public:
    uint32_t count() const { return count_.load(); }
    void raise();
    void wait_past(uint32_t count);

   private:
    std::atomic<uint32_t> count_ = 0;
    std::atomic<int> sleepers_ = 0;
  };

  void share(const Job& job);
  void take_tasks(int member);
  void serve();
  void stop();

  const int size_;
  std::vector<pthread_t> threads_;
  std::atomic<int> next_member_ = 1;
  std::atomic<bool> stopping_ = false;
  std::mutex turn_;
  Job job_;  // read only by the holder of an unfinished task
  alignas(64) std::atomic<int> unclaimed_tasks_ = 0;
  std::atomic<int> unfinished_tasks_ = 0;
  Signal job_started_;
  Signal job_finished_;
};

}  // namespace plimsoll::cpu
