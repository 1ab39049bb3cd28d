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

// What one I/O thread owns. Only that thread touches it, apart from posting to `context`.
struct EventLoop {
  static constexpr int64_t kReadBufferBytes = 64 * kKiB;

  asio::io_context context{1};
  std::vector<char> read_buffer = std::vector<char>(kReadBufferBytes);  // shared by its connections
  std::unordered_set<Waiter*> waiters;
  std::optional<Clock::time_point> stop_deadline;  // set once the server is stopping
};

// Lets one coroutine sleep until its socket is ready, a deadline passes, another thread wakes it or
// the server stops. It does not say which: the coroutine looks again.
class Waiter {
 public:
  enum class Until { kWoken, kReadable, kWritable };

  // Does not own `socket`.
  Waiter(EventLoop& loop, int socket)
      : loop_(loop), socket_(loop.context, socket), alarm_(loop.context) {
    link_->waiter = this;
    loop_.waiters.insert(this);
  }

  ~Waiter() {
    loop_.waiters.erase(this);
    socket_.release();
    const std::lock_guard lock(link_->mutex);
    link_->waiter = nullptr;
  }

  Task<> wait(Until event, Clock::time_point deadline) {
    if (event == Until::kReadable) watch(Socket::wait_read, &Waiter::watches_reading_);
    if (event == Until::kWritable) watch(Socket::wait_write, &Waiter::watches_writing_);
    alarm_.expires_at(std::min(deadline, loop_.stop_deadline.value_or(deadline)));
    boost::system::error_code woken_early;
    co_await alarm_.async_wait(asio::redirect_error(asio::use_awaitable, woken_early));
  }

  // False once the socket has become readable, until the next wait for that.
  bool watches_reading() const { return watches_reading_; }

  void wake() { alarm_.cancel(); }

  Waker waker() const {
    return [link = link_] {
      const std::lock_guard lock(link->mutex);
      if (link->waiter == nullptr || std::exchange(link->is_posted, true)) return;
      asio::post(link->waiter->loop_.context, [link] {
        const std::lock_guard posted_lock(link->mutex);
        link->is_posted = false;
        if (link->waiter != nullptr) link->waiter->wake();
      });
    };
  }

 private:
  using Socket = asio::posix::stream_descriptor;

  // The part that outlives the Waiter. Only the loop's thread changes `waiter`.
  struct Link {
    std::mutex mutex;
    Waiter* waiter = nullptr;
    bool is_posted = false;
  };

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
  std::shared_ptr<Link> link_ = std::make_shared<Link>();
  bool watches_reading_ = false;
  bool watches_writing_ = false;
};

}  // namespace plimsoll::http
