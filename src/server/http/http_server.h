#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "base/byte_size.h"
#include "server/http/message.h"
#include "server/http/session.h"
#include "server/http/socket.h"

namespace plimsoll::http {

inline constexpr int64_t kConnectionBytes = 8 * kKiB;

struct HttpOptions {
  std::string host = "127.0.0.1";
  int port = 0;             // 0: any free port
  std::string unix_socket;  // if set, it is listened on instead of the host and the port
  ListenerFlags flags;
  int thread_count = 2;
  int64_t connection_bytes = kConnectionBytes;
  int64_t max_body_bytes = 32 * kMiB;

  // Between requests. Longer than clients and proxies keep theirs, so that they close first.
  std::chrono::milliseconds idle_timeout = std::chrono::seconds(75);
  // For a whole head, from its first byte.
  std::chrono::milliseconds header_timeout = std::chrono::seconds(10);
  // For a body's next bytes. It is also how far a body may fall behind the lowest rate.
  std::chrono::milliseconds read_timeout = std::chrono::seconds(30);
  int64_t min_body_bytes_per_second = 16 * kKiB;
  // For the client to take more of a reply.
  std::chrono::milliseconds write_timeout = std::chrono::seconds(60);

  // Charged at start, for connections that find the memory full. Each serves one request, so
  // health checks pass and others get their 429.
  int spare_connections = 64;
};

// An HTTP/1.1 server that charges each connection and each body before it takes the memory.
class HttpServer {
 public:
  // Takes the port; clients wait until start().
  explicit HttpServer(HttpOptions options);
  // Interrupts open replies, gives them a moment to be sent, and joins the threads.
  ~HttpServer();

  int port() const;

  // `handler` must outlive the server.
  void start(Handler& handler, ChargeFunction charge);
  // Serves another protocol instead, with the same threads and charges for connections.
  void start(SessionFactory make_session, ChargeFunction charge);

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace plimsoll::http
