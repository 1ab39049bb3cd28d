#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/byte_size.h"
#include "server/api_options.h"
#include "server/kserve/kserve_routes.h"
#include "server/kserve/triton_metrics.h"

namespace plimsoll {

struct CorsOptions {
  std::vector<std::string> origins{"*"};
  std::vector<std::string> methods{"*"};
  std::vector<std::string> headers{"*"};
  bool allows_credentials = false;
};

struct Endpoint {
  std::string host;
  int port = 0;  // 0: any free port
};

// "127.0.0.1:8000", "[::1]:8000".
inline std::string host_and_port(const std::string& host, int port) {
  return fmt::format("{}:{}", host.find(':') == std::string::npos ? host : "[" + host + "]", port);
}

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8000;  // 0: any free port
  int64_t max_body_bytes = 32 * kMiB;
  std::string unix_socket;  // if set, it is listened on instead of the host and the port
  std::string root_path;    // a prefix that a proxy may leave on the paths
  std::optional<int> thread_count;
  std::vector<std::string> api_keys;
  CorsOptions cors;
  bool logs_requests = false;
  bool logs_stats = true;
  ApiOptions api;

  // For a model repository.
  bool serves_http = true;
  KserveOptions kserve;
  std::optional<TritonMetricsOptions> triton_metrics;
  std::optional<Endpoint> metrics_endpoint;  // serves only /metrics
};

}  // namespace plimsoll
