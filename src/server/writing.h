#pragma once

#include <coroutine>
#include <exception>
#include <utility>

namespace plimsoll {

// A coroutine that appends a long text to a buffer a little at a time, so that the buffer can be
// sent and emptied in between. `co_yield kPause` ends a step; `co_yield` of another Writing runs
// all of that one's steps. It starts at the first step(), so what it refers to must last.
class [[nodiscard]] Writing {
 public:
  struct Pause {};
  struct Promise;
  using promise_type = Promise;

  Writing() = default;
  Writing(Writing&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Writing& operator=(Writing&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Writing() {
    if (handle_) handle_.destroy();
  }

  // False, with nothing written, when no step is left.
  bool step();

 private:
  explicit Writing(std::coroutine_handle<Promise> handle) : handle_(handle) {}

  std::coroutine_handle<Promise> handle_;
};

inline constexpr Writing::Pause kPause;

struct Writing::Promise {
  Writing inner;
  std::exception_ptr failure;

  Writing get_return_object() {
    return Writing(std::coroutine_handle<Promise>::from_promise(*this));
  }
  std::suspend_always initial_suspend() noexcept { return {}; }
  std::suspend_always final_suspend() noexcept { return {}; }
  std::suspend_always yield_value(Pause) { return {}; }
  std::suspend_always yield_value(Writing&& part) {
    inner = std::move(part);
    return {};
  }
  void return_void() {}
  void unhandled_exception() { failure = std::current_exception(); }
};

inline bool Writing::step() {
  if (!handle_ || handle_.done()) return false;
  Promise& promise = handle_.promise();
  if (promise.inner.step()) return true;
  promise.inner = Writing();
  handle_.resume();
  if (promise.failure) std::rethrow_exception(promise.failure);
  return true;
}

}  // namespace plimsoll
