#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "base/byte_size.h"

namespace plimsoll::grpc {

struct GrpcOptions {
  std::optional<int> thread_count;
  int64_t max_message_bytes = 256 * kMiB;  // also once it is inflated
  std::vector<std::string> api_keys;
  bool logs_requests = false;

  // A client that has been silent for the period gets a ping, and must answer within the timeout.
  std::chrono::milliseconds ping_period = std::chrono::minutes(5);
  std::chrono::milliseconds ping_timeout = std::chrono::seconds(20);
  // For a client to go on with a head or a message that it has begun, or to take more of a reply.
  std::chrono::milliseconds peer_timeout = std::chrono::seconds(30);
};

}  // namespace plimsoll::grpc
