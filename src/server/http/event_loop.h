#pragma once

// Asio is slow to compile: only http_server.cc includes this and connection.h.

#include <chrono>
#include <utility>

// After <utility>, which Boost's coroutine support needs and does not include.
#include <boost/asio/awaitable.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <deque>
#include <memory>
#include <mutex>
#include <unordered_set>
#include <vector>

#include "base/byte_size.h"
#include "server/http/message.h"

namespace plimsoll::http {

namespace asio = boost::asio;
using Clock = std::chrono::steady_clock;

template <typename Result = void>
using Task = asio::awaitable<Result>;

class Waiter;

// The part of a Waiter that outlives it. Only its loop's thread changes `waiter`.
struct WakeLink {
  std::mutex mutex;
  Waiter* waiter = nullptr;
  bool is_queued = false;
};

// Delivers other threads' wakes a few at a time. One step can wake thousands of streams, and a
// health check must not queue behind them all.
class WakeQueue {
 public:
  explicit WakeQueue(asio::io_context& context) : context_(context) {}

  void push(std::shared_ptr<WakeLink> link) {
    const std::lock_guard lock(mutex_);
    links_.push_back(std::move(link));
    if (!std::exchange(is_delivering_, true)) asio::post(context_, [this] { deliver_some(); });
  }

 private:
  static constexpr int kWakesPerTurn = 16;

  void deliver_some();
  // Null once it is empty, which ends the delivering.
  std::shared_ptr<WakeLink> pop();

  asio::io_context& context_;
  std::mutex mutex_;
  std::deque<std::shared_ptr<WakeLink>> links_;
  bool is_delivering_ = false;
};

// What one I/O thread owns. Other threads only post to `context` and push to `wakes`.
struct EventLoop {
  static constexpr int64_t kReadBufferBytes = 64 * kKiB;

  asio::io_context context{1};
  WakeQueue wakes{context};
  std::vector<char> read_buffer = std::vector<char>(kReadBufferBytes);  // shared by its connections
  std::unordered_set<Waiter*> waiters;
  std::optional<Clock::time_point> stop_deadline;  // set once the server is stopping
};

// Lets one coroutine sleep until its socket is ready, a deadline passes, another thread wakes it or
// the server stops. It does not say which: the coroutine looks again.
class Waiter {
 public:
  enum class Until { kWoken, kReadable, kWritable, kReadableOrWritable };

  // Does not own `socket`.
  Waiter(EventLoop& loop, int socket) : loop_(loop), socket_(loop.context), alarm_(loop.context) {
    link_->waiter = this;
    loop_.waiters.insert(this);
    try {
      socket_.assign(socket);  // last, since a failure after it would close the socket
    } catch (...) {
      loop_.waiters.erase(this);
      throw;
    }
  }

  ~Waiter() {
    loop_.waiters.erase(this);
    socket_.release();
    const std::lock_guard lock(link_->mutex);
    link_->waiter = nullptr;
  }

  Task<> wait(Until event, Clock::time_point deadline) {
    const bool is_either = event == Until::kReadableOrWritable;
    if (is_either || event == Until::kReadable) watch(Socket::wait_read, &Waiter::watches_reading_);
    if (is_either || event == Until::kWritable)
      watch(Socket::wait_write, &Waiter::watches_writing_);
    alarm_.expires_at(std::min(deadline, loop_.stop_deadline.value_or(deadline)));
    boost::system::error_code woken_early;
    co_await alarm_.async_wait(asio::redirect_error(asio::use_awaitable, woken_early));
  }

  // False once the socket has become readable, until the next wait for that.
  bool watches_reading() const { return watches_reading_; }

  void wake() { alarm_.cancel(); }

  // A wake that is lost would leave its request stuck, so one that cannot be sent ends the process.
  Waker waker() const {
    return [link = link_]() noexcept {
      const std::lock_guard lock(link->mutex);
      if (link->waiter == nullptr || std::exchange(link->is_queued, true)) return;
      link->waiter->loop_.wakes.push(link);
    };
  }

 private:
  using Socket = asio::posix::stream_descriptor;

  void watch(Socket::wait_type event, bool Waiter::* is_watching) {
    if (std::exchange(this->*is_watching, true)) return;
    socket_.async_wait(event, [link = link_, is_watching](const boost::system::error_code&) {
      if (link->waiter == nullptr) return;
      link->waiter->*is_watching = false;
      link->waiter->wake();
    });
  }

  EventLoop& loop_;
  Socket socket_;
  asio::steady_timer alarm_;
  std::shared_ptr<WakeLink> link_ = std::make_shared<WakeLink>();
  bool watches_reading_ = false;
  bool watches_writing_ = false;
};

inline void WakeQueue::deliver_some() {
  for (int count = 0; count < kWakesPerTurn; ++count) {
    const std::shared_ptr<WakeLink> link = pop();
    if (!link) return;
    const std::lock_guard lock(link->mutex);
    link->is_queued = false;
    if (link->waiter != nullptr) link->waiter->wake();
  }
  asio::post(context_, [this] { deliver_some(); });
}

inline std::shared_ptr<WakeLink> WakeQueue::pop() {
  const std::lock_guard lock(mutex_);
  is_delivering_ = !links_.empty();
  if (links_.empty()) return nullptr;
  std::shared_ptr<WakeLink> link = std::move(links_.front());
  links_.pop_front();
  return link;
}

}  // namespace plimsoll::http
