#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/byte_size.h"
#include "engine/engine.h"
#include "server/api_options.h"

namespace plimsoll {

struct CorsOptions {
  std::vector<std::string> origins{"*"};
  std::vector<std::string> methods{"*"};
  std::vector<std::string> headers{"*"};
  bool allows_credentials = false;
};

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8000;  // 0: any free port
  int64_t max_body_bytes = 32 * kMiB;
  std::string unix_socket;  // if set, it is listened on instead of the host and the port
  std::string root_path;    // a prefix that a proxy may leave on the paths
  std::vector<std::string> api_keys;
  CorsOptions cors;
  bool logs_requests = false;
  bool logs_stats = true;
  ApiOptions api;
};

// The OpenAI-compatible HTTP server.
class Server {
 public:
  // Takes the port at once, so that a busy one is reported before a model is loaded.
  explicit Server(const ServerOptions& options);
  // Stops accepting, ends open requests with an error that says so, and joins its threads.
  ~Server();

  // "http://127.0.0.1:8000", with the port that was really taken, or "unix:/its/path".
  std::string url() const;
  int port() const;  // 0 for a Unix socket

  // Starts answering, on its own threads. The runtime and the engine must outlive the Server.
  // The first of `model_names` is the one that replies carry.
  void start(Runtime& runtime, Engine& engine, std::vector<std::string> model_names);

  // From now on new work gets 503, and /health fails. Open requests go on.
  void start_draining();
  // Those that are accepted, and not yet answered in full.
  int open_request_count() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace plimsoll
