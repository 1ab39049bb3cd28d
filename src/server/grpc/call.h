#pragma once

#include <chrono>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "server/grpc/outbox.h"
#include "server/grpc/service.h"

namespace plimsoll::grpc {

using Clock = std::chrono::steady_clock;

// One call, from its head to its status, apart from HTTP/2. A stream's requests run side by side,
// and are answered in their order.
class Call {
 public:
  static constexpr int64_t kUnaryBytes = 8 * kKiB;

  // Throws what the caller should be told. `is_prepaid`: its connection has paid kUnaryBytes.
  Call(Service& service, const http::Request& head, http::Waker wake, bool is_prepaid);
  Call(const Call&) = delete;
  // Cancels what is still running.
  ~Call();

  void receive(std::string_view bytes);
  void end_input();
  // Starts what may start, and takes up what has finished.
  void advance(Clock::time_point now);
  // Ends it after the message that is being sent, unless it has its status.
  void end(Status status);

  // When advance() is due at the latest.
  Clock::time_point deadline() const;
  // It cannot wait for its client to take the rest, so no status can follow.
  bool must_be_reset() const { return must_be_reset_; }
  // The bytes for which the client may send more. None while requests wait for their turn.
  size_t take_credit();

  int64_t unsent_bytes() const { return unsent_bytes_; }
  void send(int64_t bytes, Outbox& outbox);
  // What follows the unsent bytes, once nothing else will.
  const std::optional<Status>& status() const { return status_; }
  const std::string& ignored_fields() const { return ignored_fields_; }

 private:
  struct Waiting {
    Message message;
    int64_t count = 1;  // refusals in a row take one place, since nothing is charged for them
  };

  bool is_stream() const { return method_.kind == MethodKind::kInferStream; }
  Reservation admit(int64_t bytes, bool is_compressed);
  void queue(Message message);
  void start_waiting();
  void take_answer();
  Clock::time_point read_deadline() const;
  Clock::time_point write_deadline() const;

  Service& service_;
  const Method& method_;
  const Reservation charge_;
  const http::Waker wake_;
  const Clock::time_point start_ = Clock::now();
  const Clock::time_point deadline_;
  const std::string encoding_;
  const bool ends_on_error_;

  std::optional<MessageReader> reader_;  // until the input or the call ends
  int64_t message_count_ = 0;
  size_t credit_bytes_ = 0;
  Clock::time_point message_start_ = start_;
  Clock::time_point last_received_ = start_;
  std::list<Waiting> backlog_;
  std::list<Exchange> exchanges_;

  std::shared_ptr<Answer> sending_;
  size_t piece_index_ = 0;
  size_t piece_offset_ = 0;
  int64_t unsent_bytes_ = 0;
  Clock::time_point last_sent_ = start_;
  std::optional<Status> status_;
  std::string ignored_fields_;
  bool must_be_reset_ = false;
};

}  // namespace plimsoll::grpc
