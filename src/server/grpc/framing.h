#pragma once

#include <nghttp2/nghttp2.h>

#include <map>
#include <memory>
#include <optional>

#include "server/grpc/call.h"
#include "server/grpc/metered_heap.h"

namespace plimsoll::grpc {

// One connection's HTTP/2: it turns bytes into Calls, and their answers into frames.
class Framing {
 public:
  // The library's usual needs, one head, one call and the outbox.
  static constexpr int64_t kBytes =
      MeteredHeap::kPrepaidBytes + 32 * kKiB + Call::kUnaryBytes + 8 * kKiB;

  enum class Intake { kTaken, kNotHttp2, kBroken };

  Framing(Service& service, bool is_from_loopback, http::Waker wake);

  Intake receive(std::string_view bytes);
  void advance_calls(Clock::time_point now);
  // `outbox` is empty. False if the connection is broken.
  bool fill(Outbox& outbox);

  void ping();
  // Lets the open calls finish, and takes no others.
  void go_away();
  void end_calls(const Status& status);

  // The earliest of the calls' deadlines.
  Clock::time_point deadline() const;
  // Since when the client owes the rest of its greeting, or of a head.
  std::optional<Clock::time_point> owing_since() const { return owing_since_; }
  bool has_calls() const { return !streams_.empty(); }
  int32_t last_call_id() const;  // 0 before the first
  bool is_over() const;

 private:
  struct Stream {
    std::unique_ptr<Call> call;
    bool has_head = false;  // that of the reply
  };
  struct Callbacks;

  nghttp2_session* session() const { return session_.get(); }
  void add_header(std::string_view name, std::string_view value);
  void on_frame(const nghttp2_frame& frame);
  void open_call(int32_t id);
  // Without a message, the head and the trailers are one frame.
  void refuse(int32_t id, const Status& status, std::string_view http_status = "200");
  void begin_reply(int32_t id);
  ssize_t next_data_bytes(int32_t id, size_t most_bytes, uint32_t& flags);
  Call* call_of(int32_t id);

  Service& service_;
  const bool is_from_loopback_;
  const http::Waker wake_;
  MeteredHeap heap_;
  const std::unique_ptr<nghttp2_session, void (*)(nghttp2_session*)> session_;
  std::map<int32_t, Stream> streams_;
  int32_t prepaid_id_ = 0;
  std::optional<Clock::time_point> owing_since_ = Clock::now();
  bool is_going_away_ = false;
  // HTTP/2 lets no other frame come within a head.
  http::Request head_;
  int64_t head_bytes_ = 0;
  Outbox* outbox_ = nullptr;
};

}  // namespace plimsoll::grpc
