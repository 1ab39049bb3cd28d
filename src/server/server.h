#pragma once

#include <memory>
#include <string>

#include "server/server_options.h"
#include "server/tenants.h"

namespace plimsoll {

// The HTTP server: OpenAI's routes for a language model, and KServe's for a model repository.
class Server {
 public:
  // Takes the ports at once, so that a busy one is reported before a model is loaded.
  explicit Server(const ServerOptions& options);
  // Stops accepting, ends open requests with an error that says so, and joins its threads.
  ~Server();

  // "http://127.0.0.1:8000", with the port that was really taken, or "unix:/its/path". These two
  // need ServerOptions::serves_http.
  std::string url() const;
  int port() const;  // 0 for a Unix socket
  // Of the port that serves only /metrics, which there must be.
  std::string metrics_url() const;

  // Starts answering, on its own threads.
  void start(Tenants tenants);

  // From now on new work gets 503, and /health fails. Open requests go on.
  void start_draining();
  // Those that are accepted, and not yet answered in full.
  int open_request_count() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace plimsoll
