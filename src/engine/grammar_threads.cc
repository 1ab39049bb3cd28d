#include "engine/grammar_threads.h"

#include <pthread.h>

#include <chrono>

#include "text/grammar/meter.h"

namespace plimsoll {

GrammarThreads::~GrammarThreads() {
  std::unique_lock lock(mutex_);
  is_stopping_ = true;
  changed_.notify_all();
  changed_.wait(lock, [&] { return threads_ == 0; });
}

bool GrammarThreads::try_submit(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  if (std::ssize(queue_) >= idle_threads_ && threads_ < most_threads_ && try_start_thread()) {
    ++threads_;
  }
  if (threads_ == 0) return false;
  queue_.push_back(std::move(task));
  changed_.notify_one();
  return true;
}

bool GrammarThreads::try_start_thread() {
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, Meter::kStackBytes);
  ::pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  const auto run = [](void* threads) -> void* {
    static_cast<GrammarThreads*>(threads)->work();
    return nullptr;
  };
  pthread_t thread;
  const int status = ::pthread_create(&thread, &attributes, run, this);
  ::pthread_attr_destroy(&attributes);
  return status == 0;
}

void GrammarThreads::work() {
  constexpr std::chrono::seconds kLongestIdle{2};
  std::unique_lock lock(mutex_);
  while (true) {
    ++idle_threads_;
    changed_.wait_for(lock, kLongestIdle, [&] { return !queue_.empty() || is_stopping_; });
    --idle_threads_;
    if (queue_.empty()) break;
    std::function<void()> task = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    task();
    task = nullptr;  // what it holds ends outside the lock
    lock.lock();
  }
  --threads_;
  if (is_stopping_) changed_.notify_all();
}

}  // namespace plimsoll
