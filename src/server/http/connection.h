#pragma once

#include <algorithm>
#include <array>

#include "server/http/event_loop.h"
#include "server/http/http_server.h"
#include "server/http/request_reader.h"
#include "server/http/socket.h"

namespace plimsoll::http {

// One client's requests, answered in turn.
class Connection {
 public:
  // A spare connection serves one request, and has little time to bring it.
  Connection(EventLoop& loop, int socket, bool is_spare, const HttpOptions& options,
             Handler& handler, const ChargeFunction& charge)
      : loop_(loop),
        socket_(socket),
        is_spare_(is_spare),
        is_from_loopback_(peer_is_loopback(socket)),
        options_(options),
        handler_(handler),
        charge_(charge),
        waiter_(loop, socket) {}

  Task<> serve() {
    std::unique_ptr<Reply> refusal;
    reader_.emplace(charge_, options_.max_body_bytes, [this](const Request& request) {
      handler_.check_head(request);
      return handler_.body_rule(request);
    });
    try {
      for (;;) {
        const bool has_request = co_await read_request();
        if (!has_request) co_return;
        const bool was_sent = co_await send_reply(answer());
        if (!was_sent) co_return;
        if (!style_.keeps_alive) break;
      }
    } catch (const Refusal& cause) {
      refusal = handler_.refuse(reader_->request(), cause);
    }
    const bool wants_body = reader_->request().method != "HEAD";
    reader_.reset();
    if (refusal) {
      style_ = {.wants_body = wants_body};
      co_await send_reply(std::move(refusal));
    }
    co_await linger();
  }

 private:
  using Stage = RequestReader::Stage;
  using Until = Waiter::Until;

  static constexpr int kReadsPerTurn = 8;
  static constexpr std::chrono::milliseconds kSpareTimeout{1000};
  static constexpr std::chrono::milliseconds kLingerTimeout{2000};
  static constexpr std::chrono::milliseconds kDisconnectPollPeriod{20};
  static constexpr std::chrono::milliseconds kReplyPollPeriod{5};

  // How the client wants its reply.
  struct Style {
    bool keeps_alive = false;
    bool understands_chunks = false;
    bool wants_body = true;
  };

  bool is_stopping() const { return loop_.stop_deadline.has_value(); }
  bool is_out_of_time() const { return is_stopping() && Clock::now() >= *loop_.stop_deadline; }

  // False when the connection ends between requests, or the client leaves.
  Task<bool> read_request() {
    Stage stage = Stage::kIdle;
    Clock::time_point stage_start = Clock::now();
    Clock::time_point last_bytes = stage_start;
    reader_->feed({});
    while (reader_->stage() != Stage::kDone) {
      if (reader_->stage() != stage) {
        stage = reader_->stage();
        stage_start = Clock::now();
        if (stage == Stage::kBody && reader_->expects_continue()) {
          co_await send("HTTP/1.1 100 Continue\r\n\r\n", {}, {});
        }
      }
      const Clock::time_point deadline = read_deadline(stage, stage_start, last_bytes);
      if (is_stopping() || Clock::now() >= deadline) {
        if (stage == Stage::kIdle) co_return false;
        refuse_unfinished_request(stage);
      }
      co_await waiter_.wait(Until::kReadable, deadline);
      if (!read_some(last_bytes)) co_return false;
    }
    co_return true;
  }

  // False once the client has left. A body that keeps coming is read several times a turn.
  bool read_some(Clock::time_point& last_bytes) {
    for (int count = 0; count < kReadsPerTurn; ++count) {
      const std::optional<std::string_view> bytes = receive_some(socket_, loop_.read_buffer);
      if (!bytes) return false;
      if (bytes->empty()) break;
      last_bytes = Clock::now();
      reader_->feed(*bytes);
      if (bytes->size() < loop_.read_buffer.size() || reader_->stage() != Stage::kBody) break;
    }
    return true;
  }

  Clock::time_point read_deadline(Stage stage, Clock::time_point stage_start,
                                  Clock::time_point last_bytes) const {
    if (stage == Stage::kBody) {
      const std::chrono::milliseconds earned(reader_->body_bytes() * 1000 /
                                             options_.min_body_bytes_per_second);
      return std::min(last_bytes, stage_start + earned) + options_.read_timeout;
    }
    const auto timeout = stage == Stage::kIdle ? options_.idle_timeout : options_.header_timeout;
    return stage_start + (is_spare_ ? std::min(timeout, kSpareTimeout) : timeout);
  }

  [[noreturn]] void refuse_unfinished_request(Stage stage) const {
    if (is_stopping()) throw Refusal(503, kStoppingMessage);
    if (stage == Stage::kHead) throw Refusal(408, "the request's headers came too slowly");
    throw Refusal(408, fmt::format("the request body came too slowly: only {} bytes arrived",
                                   reader_->body_bytes()));
  }

  std::unique_ptr<Reply> answer() {
    style_.keeps_alive = reader_->keeps_alive() && !is_spare_;
    style_.understands_chunks = reader_->understands_chunks();
    Request request = reader_->take();
    request.is_from_loopback = is_from_loopback_;
    style_.wants_body = request.method != "HEAD";
    return handler_.answer(std::move(request), waiter_.waker());
  }

  // False when the client did not get all of it.
  Task<bool> send_reply(std::unique_ptr<Reply> reply) {
    has_unread_bytes_ = false;
    std::optional<ReplyHead> head = reply->head();
    for (; !head; head = reply->head()) {
      const bool is_wanted = co_await wait_for_news(*reply);
      if (!is_wanted) co_return false;
    }
    Piece piece = reply->pull();
    std::optional<int64_t> bytes_left = head->body_bytes;
    if (!bytes_left && piece.next == Flow::kEnd) bytes_left = std::ssize(piece.bytes);
    const bool is_chunked = !bytes_left && style_.understands_chunks;
    std::string prefix = format_head(*head, framing(bytes_left));
    head.reset();
    if (!style_.wants_body) co_return co_await send(prefix, {}, {});

    for (;; piece = reply->pull()) {
      if (bytes_left) {
        *bytes_left -= std::ssize(piece.bytes);
        // Only the connection's end can tell the client that the body is not as promised.
        if (*bytes_left < 0 || (*bytes_left > 0 && piece.next == Flow::kEnd)) co_return false;
      }
      const std::string_view suffix = is_chunked ? frame_chunk(piece, prefix) : "";
      const bool was_sent = co_await send(prefix, piece.bytes, suffix);
      if (!was_sent || piece.next == Flow::kEnd) co_return was_sent;
      prefix.clear();
      // A wake that comes while the socket is full is used up there.
      if (piece.next == Flow::kWait && !send_had_to_wait_) {
        const bool is_wanted = co_await wait_for_news(*reply);
        if (!is_wanted) co_return false;
      } else {
        co_await asio::post(loop_.context, asio::use_awaitable);  // the others' turn
        if (is_out_of_time()) co_return false;
        interrupt_if_stopping(*reply);
      }
    }
  }

  std::string framing(std::optional<int64_t> body_bytes) {
    if (is_stopping()) style_.keeps_alive = false;
    std::string lines = style_.keeps_alive ? "" : "Connection: close\r\n";
    if (body_bytes) {
      lines += fmt::format("Content-Length: {}\r\n", *body_bytes);
    } else if (style_.understands_chunks) {
      lines += "Transfer-Encoding: chunked\r\n";
    }
    return lines;
  }

  // Appends what goes before the piece, and returns what goes after it.
  static std::string_view frame_chunk(const Piece& piece, std::string& prefix) {
    const bool is_last = piece.next == Flow::kEnd;
    if (piece.bytes.empty()) return is_last ? "0\r\n\r\n" : "";
    prefix += fmt::format("{:x}\r\n", piece.bytes.size());
    return is_last ? "\r\n0\r\n\r\n" : "\r\n";
  }

  // Whether it did so just now.
  bool interrupt_if_stopping(Reply& reply) {
    if (!is_stopping() || std::exchange(has_interrupted_, true)) return false;
    reply.interrupt(Error(ErrorKind::kUnavailable, kStoppingMessage));
    return true;
  }

  // False when the client has left. Bytes of its next request stay in the socket, which then
  // remains readable and has to be asked from time to time.
  Task<bool> wait_for_news(Reply& reply) {
    if (interrupt_if_stopping(reply)) co_return true;
    if (has_unread_bytes_) {
      co_await waiter_.wait(Until::kWoken, Clock::now() + kDisconnectPollPeriod);
    } else {
      const Clock::time_point deadline =
          reply.needs_polling() ? Clock::now() + kReplyPollPeriod : Clock::time_point::max();
      co_await waiter_.wait(Until::kReadable, deadline);
    }
    if (!waiter_.watches_reading()) {
      if (peer_has_closed(socket_)) co_return false;
      has_unread_bytes_ = true;
    }
    co_return !is_out_of_time();
  }

  Task<bool> send(std::string_view prefix, std::string_view bytes, std::string_view suffix) {
    std::array<std::string_view, 3> parts{prefix, bytes, suffix};
    const auto unsent = [&] { return parts[0].size() + parts[1].size() + parts[2].size(); };
    Clock::time_point deadline = Clock::now() + options_.write_timeout;
    send_had_to_wait_ = false;
    for (size_t before = unsent(); before > 0; before = unsent()) {
      if (!send_some(socket_, parts)) co_return false;
      if (unsent() == 0) break;
      if (unsent() < before) deadline = Clock::now() + options_.write_timeout;
      if (Clock::now() >= deadline || is_out_of_time()) co_return false;
      send_had_to_wait_ = true;
      co_await waiter_.wait(Until::kWritable, deadline);
    }
    co_return true;
  }

  // Closing with unread bytes sends a reset, and most clients read no reply until they have sent
  // their whole body. So what still comes is read and dropped.
  Task<> linger() {
    end_sending(socket_);
    const Clock::time_point end = Clock::now() + options_.read_timeout;
    Clock::time_point deadline = Clock::now() + kLingerTimeout;
    while (!is_stopping() && Clock::now() < deadline) {
      co_await waiter_.wait(Until::kReadable, deadline);
      const std::optional<std::string_view> bytes = receive_some(socket_, loop_.read_buffer);
      if (!bytes) break;
      if (!bytes->empty()) deadline = std::min(end, Clock::now() + kLingerTimeout);
    }
  }

  static constexpr const char* kStoppingMessage = "the server is shutting down";

  EventLoop& loop_;
  const int socket_;
  const bool is_spare_;
  const bool is_from_loopback_;
  const HttpOptions& options_;
  Handler& handler_;
  const ChargeFunction& charge_;
  Waiter waiter_;
  std::optional<RequestReader> reader_;
  Style style_;
  bool has_unread_bytes_ = false;
  bool has_interrupted_ = false;
  bool send_had_to_wait_ = false;
};

}  // namespace plimsoll::http
