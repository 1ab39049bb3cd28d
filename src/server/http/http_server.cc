#include "server/http/http_server.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <deque>
#include <system_error>
#include <thread>

#include "base/log.h"
#include "server/http/connection.h"

// After connection.h, for the reason given in event_loop.h.
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/executor_work_guard.hpp>

#include "base/refusals.h"

namespace plimsoll::http {
namespace {

constexpr std::chrono::milliseconds kStopGrace{1000};
constexpr std::chrono::milliseconds kAcceptPause{10};
constexpr int kAcceptsPerTurn = 64;

struct IoThread {
  EventLoop loop;
  asio::executor_work_guard<asio::io_context::executor_type> keep_running{
      loop.context.get_executor()};
  std::thread thread;
  std::atomic<int> connection_count = 0;

  void stop() {
    loop.stop_deadline = Clock::now() + kStopGrace;
    for (Waiter* waiter : loop.waiters) waiter->wake();
    keep_running.reset();
  }
};

// For a coroutine without which clients would wait for ever. The exception leaves its thread.
void end_process_on_failure(const std::exception_ptr& failure) {
  if (failure) std::rethrow_exception(failure);
}

Waiter::Until event_of(const Interest& interest) {
  using Until = Waiter::Until;
  if (interest.wants_to_read) {
    return interest.wants_to_write ? Until::kReadableOrWritable : Until::kReadable;
  }
  return interest.wants_to_write ? Until::kWritable : Until::kWoken;
}

Task<> run_session(EventLoop& loop, int socket, bool is_spare, const SessionFactory& make_session) {
  Waiter waiter(loop, socket);
  const std::unique_ptr<Session> session = make_session(socket, is_spare, waiter.waker());
  while (!loop.stop_deadline || Clock::now() < *loop.stop_deadline) {
    const std::optional<Interest> interest =
        session->take_turn(loop.read_buffer, loop.stop_deadline.has_value());
    if (!interest) break;
    co_await waiter.wait(event_of(*interest), interest->deadline);
  }
}

}  // namespace

class HttpServer::Parts {
 public:
  explicit Parts(HttpOptions options)
      : options_(std::move(options)),
        listener_(options_.unix_socket.empty()
                      ? Listener(options_.host, options_.port, options_.flags)
                      : Listener(options_.unix_socket)) {}

  ~Parts() {
    if (threads_.empty()) return;
    // From the accepting thread, so that no connection is handed to a thread that has stopped.
    asio::post(threads_.front().loop.context, [this] {
      threads_.front().stop();
      for (size_t at = 1; at < threads_.size(); ++at) {
        asio::post(threads_[at].loop.context, [this, at] { threads_[at].stop(); });
      }
    });
    for (IoThread& io : threads_) {
      if (io.thread.joinable()) io.thread.join();
    }
  }

  int port() const { return listener_.port(); }

  void start(Handler* handler, SessionFactory make_session, ChargeFunction charge) {
    PLIMSOLL_CHECK(threads_.empty() && options_.thread_count > 0);
    handler_ = handler;
    make_session_ = std::move(make_session);
    charge_ = std::move(charge);
    standing_charge_ = charge_(options_.spare_connections * options_.connection_bytes +
                                   options_.thread_count * EventLoop::kReadBufferBytes,
                               "the server's buffers");
    free_spares_ = options_.spare_connections;
    raise_open_file_limit();
    for (int count = 0; count < options_.thread_count; ++count) {
      IoThread& io = threads_.emplace_back();
      io.thread = std::thread([&io] { io.loop.context.run(); });
    }
    EventLoop& first = threads_.front().loop;
    asio::co_spawn(first.context, accept_connections(first), end_process_on_failure);
  }

 private:
  Task<> accept_connections(EventLoop& loop) {
    Waiter waiter(loop, listener_.descriptor());
    while (!loop.stop_deadline) {
      if (accept_some()) {
        co_await waiter.wait(Waiter::Until::kReadable, Clock::time_point::max());
      } else {
        co_await waiter.wait(Waiter::Until::kWoken, Clock::now() + kAcceptPause);
      }
    }
  }

  // False when memory or descriptors have run out; clients then wait in the kernel's backlog.
  bool accept_some() {
    for (int count = 0; count < kAcceptsPerTurn; ++count) {
      std::optional<Reservation> charge = try_charge_connection();
      if (!charge && free_spares_ == 0) return false;
      const int socket = listener_.accept();
      if (socket < 0) return can_accept_after(errno);
      if (!charge) --free_spares_;
      // A connection stays with its thread, so taking turns would let long-lived ones pile up.
      IoThread& io = *std::ranges::min_element(
          threads_, {}, [](const IoThread& one) { return one.connection_count.load(); });
      ++io.connection_count;
      asio::co_spawn(io.loop.context, serve(io, socket, std::move(charge)), end_process_on_failure);
    }
    return true;
  }

  std::optional<Reservation> try_charge_connection() const {
    try {
      return charge_(options_.connection_bytes, "a connection");
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  bool can_accept_after(int cause) {
    if (cause == EAGAIN || cause == EINTR || cause == ECONNABORTED) return true;
    if (Clock::now() >= next_warning_) {
      next_warning_ = Clock::now() + std::chrono::minutes(1);
      log_warning("cannot accept connections for now: {}{}", std::generic_category().message(cause),
                  cause == EMFILE ? "; raise the limit with ulimit -n" : "");
    }
    return false;
  }

  // Without a charge, the connection is one of the spares.
  Task<> serve(IoThread& io, int socket, std::optional<Reservation> charge) {
    try {
      if (make_session_) {
        co_await run_session(io.loop, socket, !charge, make_session_);
      } else {
        Connection connection(io.loop, socket, !charge, options_, *handler_, charge_);
        co_await connection.serve();
      }
    } catch (const std::exception& error) {
      log_error("a connection was dropped: {}", cause_of(error));
    }
    if (!charge) ++free_spares_;
    charge.reset();
    --io.connection_count;
    ::close(socket);
  }

  const HttpOptions options_;
  const Listener listener_;
  Handler* handler_ = nullptr;
  SessionFactory make_session_;
  ChargeFunction charge_;
  Reservation standing_charge_;
  std::atomic<int> free_spares_ = 0;
  Clock::time_point next_warning_;
  std::deque<IoThread> threads_;
};

HttpServer::HttpServer(HttpOptions options) : parts_(std::make_unique<Parts>(std::move(options))) {}

HttpServer::~HttpServer() = default;

int HttpServer::port() const {
  return parts_->port();
}

void HttpServer::start(Handler& handler, ChargeFunction charge) {
  parts_->start(&handler, {}, std::move(charge));
}

void HttpServer::start(SessionFactory make_session, ChargeFunction charge) {
  parts_->start(nullptr, std::move(make_session), std::move(charge));
}

}  // namespace plimsoll::http
