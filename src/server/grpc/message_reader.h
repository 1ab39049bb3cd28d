#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "memory/ledger.h"
#include "server/grpc/status.h"

namespace plimsoll::grpc {

// A flag for compression, and the length in four bytes.
inline constexpr size_t kPrefixBytes = 5;

struct Message {
  Reservation charge;
  std::string bytes;
  bool is_compressed = false;
  Status refusal;  // unless it is OK, the bytes were not read
};

// Cuts a call's bytes into messages. A message's prefix gives its length, so it is charged whole
// before any of it is kept.
class MessageReader {
 public:
  // Throws to refuse the message.
  using Admit = std::function<Reservation(int64_t bytes, bool is_compressed)>;

  explicit MessageReader(Admit admit) : admit_(std::move(admit)) {}

  // Takes from `bytes` until a message is whole or refused. What follows of a refused one is
  // skipped. Throws if the prefix is not gRPC's.
  std::optional<Message> feed(std::string_view& bytes);

  bool is_within_message() const { return !prefix_.empty() || missing_bytes_ > 0; }
  int64_t held_bytes() const { return message_ ? std::ssize(message_->bytes) : 0; }

 private:
  Message begin_message();

  Admit admit_;
  std::string prefix_;
  size_t missing_bytes_ = 0;
  std::optional<Message> message_;
};

}  // namespace plimsoll::grpc
