#pragma once

#include <memory>
#include <string>

#include "server/grpc/grpc_options.h"
#include "server/repository/repository.h"
#include "server/server_options.h"

namespace plimsoll::grpc {

// KServe v2 over gRPC. Connections, calls and messages are charged before they are read.
class GrpcServer {
 public:
  // Takes the port; clients wait until start().
  GrpcServer(const Endpoint& endpoint, const GrpcOptions& options);
  // Ends open calls with UNAVAILABLE, gives that a moment to be sent, and joins its threads.
  ~GrpcServer();

  // "127.0.0.1:8001", with the port that was really taken.
  std::string address() const;

  // `repository` must outlive the server.
  void start(Repository& repository);

  // From now on new work gets UNAVAILABLE. Open requests go on.
  void start_draining();
  // Those that are accepted, and not yet answered in full. A stream that is idle has none.
  int open_request_count() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace plimsoll::grpc
