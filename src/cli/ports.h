#pragma once

#include <memory>
#include <string>

#include "cli/options.h"
#include "server/grpc/grpc_server.h"
#include "server/server.h"

namespace plimsoll {

// All that `plimsoll serve` listens on.
class Ports {
 public:
  // Takes them at once, so that a busy one is reported before anything is loaded. `options` must
  // outlive it.
  explicit Ports(const ServeOptions& options);

  // As `plimsoll ps` shows it: that of HTTP, or else that of gRPC.
  std::string url() const;

  void start(const Tenants& tenants);
  // Prints how to call the server, and how to stop it.
  void announce() const;
  // Refuses new work, and waits for open requests up to the timeout.
  void drain();

 private:
  std::string curl_command() const;
  std::string http_url() const;
  std::string model_advice() const;
  std::string repository_advice() const;
  int open_request_count() const;

  const ServeOptions& options_;
  std::vector<std::string> model_names_;  // of those that can be served
  std::unique_ptr<Server> http_;
  std::unique_ptr<grpc::GrpcServer> grpc_;
};

}  // namespace plimsoll
