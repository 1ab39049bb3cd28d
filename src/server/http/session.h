#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "server/http/message.h"

namespace plimsoll::http {

// What a Session waits for, besides a wake and the server's stopping.
struct Interest {
  bool wants_to_read = false;
  bool wants_to_write = false;
  std::chrono::steady_clock::time_point deadline;
};

// One connection in a protocol other than HTTP/1.1. It reads and writes its socket by itself, on
// one I/O thread.
class Session {
 public:
  virtual ~Session() = default;

  // Does a bounded amount of work without blocking; nothing closes the connection. It may be called
  // without cause. `buffer` is its own until it returns. Once the server is stopping, it has a
  // moment to say so to its peer.
  virtual std::optional<Interest> take_turn(std::span<char> buffer, bool is_stopping) = 0;
};

// The Session does not own `socket`. A spare one came while the memory was full, and should be
// brief.
using SessionFactory =
    std::function<std::unique_ptr<Session>(int socket, bool is_spare, Waker wake)>;

}  // namespace plimsoll::http
