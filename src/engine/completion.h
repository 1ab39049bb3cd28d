#pragma once

#include <exception>
#include <future>
#include <utility>

#include "base/error.h"

namespace plimsoll {

// The engine's end of a command's future. One that is dropped unanswered says so, with an Error.
class Completion {
 public:
  Completion() = default;
  Completion(const Completion&) = delete;
  Completion& operator=(const Completion&) = delete;
  ~Completion() {
    fail(Error(ErrorKind::kUnavailable, "the engine ended before it could do that"));
  }

  std::future<void> future() { return promise_.get_future(); }

  void succeed() {
    if (!std::exchange(is_answered_, true)) promise_.set_value();
  }
  void fail(const Error& error) {
    if (!std::exchange(is_answered_, true)) promise_.set_exception(std::make_exception_ptr(error));
  }

 private:
  std::promise<void> promise_;
  bool is_answered_ = false;
};

}  // namespace plimsoll
