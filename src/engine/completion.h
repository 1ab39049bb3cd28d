#pragma once

#include <exception>
#include <future>
#include <memory>
#include <mutex>
#include <utility>

#include "base/error.h"

namespace plimsoll {

// A command's future, which waits for so many answers and then has the first failure among them.
class Gathering {
 public:
  explicit Gathering(int answers) : missing_answers_(answers) {}

  std::future<void> future() { return promise_.get_future(); }

  void answer(std::exception_ptr failure) {
    const std::lock_guard lock(mutex_);
    if (!failure_) failure_ = std::move(failure);
    if (--missing_answers_ > 0) return;
    failure_ ? promise_.set_exception(failure_) : promise_.set_value();
  }

 private:
  std::mutex mutex_;
  std::promise<void> promise_;
  std::exception_ptr failure_;
  int missing_answers_;
};

// One step loop's answer to a command. One that is dropped unanswered says so, with an Error.
class Completion {
 public:
  explicit Completion(std::shared_ptr<Gathering> gathering = std::make_shared<Gathering>(1))
      : gathering_(std::move(gathering)) {}
  Completion(const Completion&) = delete;
  Completion& operator=(const Completion&) = delete;
  ~Completion() {
    if (is_answered_) return;  // making an Error takes memory, and a refusal here ends the program
    fail(Error(ErrorKind::kUnavailable, "the engine ended before it could do that"));
  }

  // For one that has a Gathering to itself.
  std::future<void> future() { return gathering_->future(); }

  void succeed() {
    if (!std::exchange(is_answered_, true)) gathering_->answer(nullptr);
  }
  void fail(const Error& error) {
    if (!std::exchange(is_answered_, true)) gathering_->answer(std::make_exception_ptr(error));
  }

 private:
  std::shared_ptr<Gathering> gathering_;
  bool is_answered_ = false;
};

}  // namespace plimsoll
