#include "base/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <cstdlib>

#include "base/arithmetic.h"
#include "base/cgroup.h"
#include "base/files.h"
#include "base/log.h"
#include "base/refusals.h"

namespace plimsoll {
namespace {

// Version 2 holds "QUOTA PERIOD" in one file, version 1 in two. No quota reads as 0 or less.
int64_t quota_cores(const std::filesystem::path& group) {
  const std::string text = try_read_file(group / "cpu.max")
                               .value_or(try_read_file(group / "cpu.cfs_quota_us").value_or("") +
                                         try_read_file(group / "cpu.cfs_period_us").value_or(""));
  char* period_text = nullptr;
  const int64_t quota_us = std::strtoll(text.c_str(), &period_text, 10);
  const int64_t period_us = std::strtoll(period_text, nullptr, 10);
  return quota_us > 0 && period_us > 0 ? ceil_div(quota_us, period_us) : 0;
}

}  // namespace

int usable_core_count() {
  int64_t cores = std::thread::hardware_concurrency();
  if (cpu_set_t mask; sched_getaffinity(0, sizeof mask, &mask) == 0) cores = CPU_COUNT(&mask);
  for (const std::filesystem::path& group : cgroup_folders("cpu")) {
    if (const int64_t quota = quota_cores(group); quota > 0) cores = std::min(cores, quota);
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

ThreadPool::ThreadPool(int thread_count, size_t max_queued_tasks)
    : max_queued_tasks_(max_queued_tasks) {
  threads_.reserve(thread_count);
  try {
    for (int index = 0; index < thread_count; ++index) threads_.emplace_back([this] { work(); });
  } catch (const std::exception& error) {
    if (threads_.empty()) throw;
    log_warning("Only {} of {} threads have started: {}", threads_.size(), thread_count,
                cause_of(error));
  }
}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

bool ThreadPool::try_submit(std::function<void()> task) {
  {
    const std::lock_guard lock(mutex_);
    if (queue_.size() >= max_queued_tasks_) return false;
    queue_.push_back(std::move(task));
  }
  changed_.notify_one();
  return true;
}

void ThreadPool::work() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return stopping_ || !queue_.empty(); });
    if (queue_.empty()) return;
    const std::function<void()> task = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    task();
  }
}

}  // namespace plimsoll
