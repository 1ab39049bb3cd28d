#include "device/cpu/thread_team.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <climits>
#include <cstring>

#include "base/error.h"

namespace plimsoll::cpu {
namespace {

// The gaps inside a step are shorter than the first, and those between steps than the second.
constexpr std::chrono::microseconds kSpinTime{30};
constexpr std::chrono::microseconds kYieldTime{200};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

void ThreadTeam::Signal::raise() {
  ++count_;
  if (sleepers_ > 0) ::syscall(SYS_futex, &count_, FUTEX_WAKE_PRIVATE, INT_MAX);
}

void ThreadTeam::Signal::wait_past(uint32_t count) {
  if (count_ != count) return;
  const auto start = std::chrono::steady_clock::now();
  while (count_ == count) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited < kSpinTime) {
      relax();
    } else if (waited < kYieldTime) {
      ::sched_yield();  // the thread that we wait for may need this core
    } else {
      ++sleepers_;
      ::syscall(SYS_futex, &count_, FUTEX_WAIT_PRIVATE, count, nullptr);
      --sleepers_;
    }
  }
}

ThreadTeam::ThreadTeam(int size) : size_(size) {
  const auto serve_team = [](void* team) -> void* {
    static_cast<ThreadTeam*>(team)->serve();
    return nullptr;
  };
  threads_.reserve(size - 1);
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, kStackBytes);
  int problem = 0;
  for (int member = 1; member < size && problem == 0; ++member) {
    pthread_t thread{};
    problem = ::pthread_create(&thread, &attributes, serve_team, this);
    if (problem == 0) threads_.push_back(thread);
  }
  ::pthread_attr_destroy(&attributes);
  if (problem != 0) {
    stop();
    fail(ErrorKind::kUnavailable,
         "cannot start {} threads: {}\n  ask for fewer, or check `ulimit -u`", size,
         std::strerror(problem));
  }
}

ThreadTeam::~ThreadTeam() {
  stop();
}

void ThreadTeam::stop() {
  stopping_ = true;
  job_started_.raise();
  for (const pthread_t thread : threads_) ::pthread_join(thread, nullptr);
}

void ThreadTeam::share(const Job& job) {
  const std::lock_guard turn(turn_);
  const uint32_t finished_jobs = job_finished_.count();
  job_ = job;
  unfinished_tasks_ = job.task_count;
  unclaimed_tasks_ = job.task_count;
  job_started_.raise();
  take_tasks(0);
  job_finished_.wait_past(finished_jobs);
}

void ThreadTeam::take_tasks(int member) {
  while (unclaimed_tasks_ > 0) {
    // A latecomer may claim a task of a newer job than the one that woke it, which is as good.
    const int unclaimed = unclaimed_tasks_--;
    if (unclaimed <= 0) return;
    job_.call(job_.context, job_.task_count - unclaimed, member);
    if (--unfinished_tasks_ == 0) job_finished_.raise();
  }
}

void ThreadTeam::serve() {
  ::pthread_setname_np(::pthread_self(), "plimsoll-cpu");
  const int member = next_member_++;
  while (true) {
    const uint32_t started_jobs = job_started_.count();
    if (stopping_) return;
    take_tasks(member);
    job_started_.wait_past(started_jobs);
  }
}

}  // namespace plimsoll::cpu
