#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <future>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "engine/engine.h"

namespace plimsoll {

// Use after close(), or in a forked child.
class ClosedError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Owns something that threads share. A forked child has none of those threads, and may have
// inherited their locks, so there it is neither used nor destroyed.
template <typename T>
class ForkGuarded {
 public:
  ~ForkGuarded() {
    if (is_inherited()) std::ignore = value_.release();
  }

  bool is_inherited() const { return ::getpid() != owner_; }

  T& get() const {
    if (!is_inherited()) return *value_;
    throw ClosedError(
        fmt::format("this engine belongs to process {}, and does not survive a fork\n"
                    "  create it in the child, or serve the model and use LLM.connect(url)",
                    owner_));
  }

 private:
  std::unique_ptr<T> value_ = std::make_unique<T>();
  const pid_t owner_ = ::getpid();
};

// An engine inside another program, where any thread may close it at any time. It loads and ends on
// threads of its own, so that the caller's current CUDA context is never touched.
class HostedEngine {
 public:
  // Returns at once.
  HostedEngine(RuntimeOptions runtime, EngineOptions options);
  ~HostedEngine() { close(); }

  std::shared_future<void> loading() const { return parts_.get().loading; }

  // Cancels loading. In every thread that calls it, all memory is back when it returns.
  void close();
  bool is_closed() const { return parts_.is_inherited() || parts_.get().is_closed; }

  // Runs `call(engine, runtime)`, and holds close() off meanwhile.
  template <typename Call>
  auto use(Call&& call) const {
    Parts& parts = parts_.get();
    const std::shared_lock lock = lock_if_open();
    parts.loading.get();
    return call(*parts.engine, *parts.runtime);
  }

 private:
  struct Parts {
    std::atomic<bool> is_closed = false;
    std::shared_mutex mutex;
    std::unique_ptr<Runtime> runtime;
    std::unique_ptr<Engine> engine;
    std::shared_future<void> loading;
  };

  std::shared_lock<std::shared_mutex> lock_if_open() const;

  ForkGuarded<Parts> parts_;
};

// One thread's requests, behind a descriptor that is readable when any has news. The step thread
// only writes to that descriptor, so it never needs the interpreter.
class Channel {
 public:
  int descriptor() const { return parts_.get().descriptor; }

  // The result lasts until the next call.
  const Generation& submit(const HostedEngine& engine, int64_t key, Request request);
  // Finished requests are forgotten.
  std::vector<std::pair<int64_t, GenerationOutput>> take();
  void cancel(int64_t key);
  // Cancels everything, and closes the descriptor.
  void close();

 private:
  struct Parts {
    Parts();
    ~Parts() { close(); }
    void close();

    int descriptor;
    std::mutex mutex;
    std::vector<int64_t> keys_with_news;  // under the mutex
    std::unordered_map<int64_t, Generation> generations;
  };

  ForkGuarded<Parts> parts_;
};

}  // namespace plimsoll
