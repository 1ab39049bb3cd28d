#pragma once

#include <memory>

#include "server/grpc/service.h"
#include "server/http/session.h"

namespace plimsoll::grpc {

// What a connection is charged before it is accepted.
int64_t connection_bytes();

// One client's socket, with its timeouts. `service` must outlive it.
std::unique_ptr<http::Session> open_connection(Service& service, int socket, bool is_spare,
                                               http::Waker wake);

}  // namespace plimsoll::grpc
