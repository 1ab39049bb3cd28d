#include "server/grpc/connection.h"

#include <algorithm>
#include <utility>

#include "server/grpc/framing.h"

namespace plimsoll::grpc {
namespace {

using namespace std::chrono_literals;

constexpr int kReadsPerTurn = 8;
constexpr int kWritesPerTurn = 4;
// Clients open another by themselves.
constexpr Clock::duration kIdleTimeout = 10min;
constexpr Clock::duration kSpareTimeout = 1s;
constexpr Clock::duration kLingerTimeout = 1s;

constexpr std::string_view kReplyToHttp1 =
    "HTTP/1.1 400 Bad Request\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n"
    R"({"error":"this is the gRPC port, which speaks HTTP/2 without TLS; use the HTTP port"})";

class Connection final : public http::Session {
 public:
  Connection(Service& service, int socket, bool is_spare, http::Waker wake)
      : options_(service.options),
        socket_(socket),
        is_spare_(is_spare),
        framing_(service, http::peer_is_loopback(socket), std::move(wake)) {}

  std::optional<http::Interest> take_turn(std::span<char> buffer, bool is_stopping) override {
    if (!read(buffer)) return std::nullopt;
    const Clock::time_point now = Clock::now();
    if (linger_end_) {
      if (now >= *linger_end_) return std::nullopt;
      return http::Interest{.wants_to_read = true, .deadline = *linger_end_};
    }
    if (now >= drop_time() || (is_stopping && !has_heard_)) return std::nullopt;
    keep_time(now);
    if (is_stopping) {
      framing_.advance_calls(now);
      framing_.end_calls({Code::kUnavailable, "the server is shutting down"});
      framing_.go_away();
    }
    // Until it has spoken, it may be a client of HTTP/1.1, which would not understand a frame.
    if (has_heard_ && !write()) return std::nullopt;
    if (outbox_.is_empty() && framing_.is_over()) linger();
    return http::Interest{.wants_to_read = true,
                          .wants_to_write = has_more_to_write_,
                          .deadline = linger_end_.value_or(next_alarm())};
  }

 private:
  // False once the client has left, or has broken the protocol.
  bool read(std::span<char> buffer) {
    for (int count = 0; count < kReadsPerTurn; ++count) {
      const std::optional<std::string_view> bytes = http::receive_some(socket_, buffer);
      if (!bytes) return false;
      if (bytes->empty()) break;
      has_heard_ = true;
      last_heard_ = Clock::now();
      is_pinged_ = false;
      const Framing::Intake intake =
          linger_end_ ? Framing::Intake::kTaken : framing_.receive(*bytes);
      if (intake == Framing::Intake::kBroken) return false;
      if (intake == Framing::Intake::kNotHttp2) {
        outbox_.refer_to(kReplyToHttp1);
        outbox_.flush(socket_);
        linger();
      }
      if (bytes->size() < buffer.size()) break;
    }
    return true;
  }

  bool write() {
    has_more_to_write_ = true;
    for (int count = 0; count < kWritesPerTurn; ++count) {
      const Clock::time_point now = Clock::now();
      framing_.advance_calls(now);
      if (outbox_.is_empty()) {
        if (!framing_.fill(outbox_)) return false;
        last_written_ = now;
        has_more_to_write_ = !outbox_.is_empty();
        if (!has_more_to_write_) break;
      }
      const int64_t taken_bytes = outbox_.flush(socket_);
      if (taken_bytes < 0) return false;
      if (taken_bytes > 0) last_written_ = now;
      if (!outbox_.is_empty()) break;
    }
    return true;
  }

  // Closing with unread bytes sends a reset, which can overtake the last reply.
  void linger() {
    http::end_sending(socket_);
    linger_end_ = Clock::now() + kLingerTimeout;
    has_more_to_write_ = false;
  }

  void keep_time(Clock::time_point now) {
    if (had_calls_ || last_call_id_ != framing_.last_call_id()) last_busy_ = now;
    last_call_id_ = framing_.last_call_id();
    had_calls_ = framing_.has_calls();
    const bool is_used_up = is_spare_ && last_call_id_ > 0;
    if (now >= idle_time() || is_used_up) {
      framing_.go_away();
      last_busy_ = now;
    }
    if (!is_pinged_ && now >= last_heard_ + options_.ping_period) {
      framing_.ping();
      is_pinged_ = true;
    }
  }

  Clock::time_point idle_time() const {
    return last_busy_ + (is_spare_ ? kSpareTimeout : kIdleTimeout);
  }

  // When a client that stalls is given up.
  Clock::time_point drop_time() const {
    Clock::time_point time = Clock::time_point::max();
    if (is_pinged_) time = last_heard_ + options_.ping_period + options_.ping_timeout;
    if (!outbox_.is_empty()) time = std::min(time, last_written_ + options_.peer_timeout);
    if (const std::optional<Clock::time_point> since = framing_.owing_since()) {
      time = std::min(time, *since + (is_spare_ ? kSpareTimeout : options_.peer_timeout));
    }
    return time;
  }

  Clock::time_point next_alarm() const {
    const Clock::time_point ping_time =
        is_pinged_ ? Clock::time_point::max() : last_heard_ + options_.ping_period;
    return std::min({drop_time(), idle_time(), ping_time, framing_.deadline()});
  }

  const GrpcOptions& options_;
  const int socket_;
  const bool is_spare_;
  Framing framing_;
  Outbox outbox_;
  Clock::time_point last_heard_ = Clock::now();
  Clock::time_point last_written_ = last_heard_;
  Clock::time_point last_busy_ = last_heard_;
  std::optional<Clock::time_point> linger_end_;
  int32_t last_call_id_ = 0;
  bool had_calls_ = false;
  bool has_heard_ = false;
  bool is_pinged_ = false;
  bool has_more_to_write_ = false;
};

}  // namespace

int64_t connection_bytes() {
  return Framing::kBytes;
}

std::unique_ptr<http::Session> open_connection(Service& service, int socket, bool is_spare,
                                               http::Waker wake) {
  return std::make_unique<Connection>(service, socket, is_spare, std::move(wake));
}

}  // namespace plimsoll::grpc
