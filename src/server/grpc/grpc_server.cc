#include "server/grpc/grpc_server.h"

#include <utility>

#include "server/grpc/connection.h"
#include "server/http/http_server.h"

namespace plimsoll::grpc {

struct GrpcServer::Parts {
  Parts(const Endpoint& endpoint, GrpcOptions grpc_options)
      : host(endpoint.host),
        options(std::move(grpc_options)),
        sockets({.host = host,
                 .port = endpoint.port,
                 .flags = {"--grpc-address", "--grpc-port"},
                 .thread_count = options.thread_count.value_or(1),
                 .connection_bytes = connection_bytes(),
                 .spare_connections = 4}) {}

  const std::string host;
  const GrpcOptions options;
  std::optional<Service> service;
  http::HttpServer sockets;  // last, so that it stops first
};

GrpcServer::GrpcServer(const Endpoint& endpoint, const GrpcOptions& options)
    : parts_(std::make_unique<Parts>(endpoint, options)) {}

GrpcServer::~GrpcServer() = default;

std::string GrpcServer::address() const {
  return host_and_port(parts_->host, parts_->sockets.port());
}

void GrpcServer::start(Repository& repository) {
  Service& service = parts_->service.emplace(repository, parts_->options, parts_->host);
  parts_->sockets.start(
      [&service](int socket, bool is_spare, http::Waker wake) {
        return open_connection(service, socket, is_spare, std::move(wake));
      },
      [&service](int64_t bytes, std::string_view what) { return service.charge(bytes, what); });
}

void GrpcServer::start_draining() {
  if (parts_->service) parts_->service->open_requests.start_draining();
}

int GrpcServer::open_request_count() const {
  return parts_->service ? parts_->service->open_requests.count() : 0;
}

}  // namespace plimsoll::grpc
