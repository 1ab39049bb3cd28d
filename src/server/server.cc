#include "server/server.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "server/gateway.h"
#include "server/http/http_server.h"
#include "server/stats_log.h"

namespace plimsoll {

struct Server::Parts {
  explicit Parts(ServerOptions server_options)
      : options(std::move(server_options)),
        http({.host = options.host,
              .port = options.port,
              .unix_socket = options.unix_socket,
              .thread_count = std::clamp(usable_core_count() / 4, 2, 4),
              .max_body_bytes = options.max_body_bytes}) {}

  const ServerOptions options;
  HttpMetrics http_metrics;
  std::optional<Router> router;
  std::optional<Gateway> gateway;
  std::optional<StatsLog> stats_log;
  http::HttpServer http;  // last, so that it stops first
};

Server::Server(const ServerOptions& options) : parts_(std::make_unique<Parts>(options)) {}

Server::~Server() = default;

std::string Server::url() const {
  const std::string& path = parts_->options.unix_socket;
  if (!path.empty()) return "unix:" + std::filesystem::absolute(path).lexically_normal().string();
  const std::string& host = parts_->options.host;
  const bool is_ipv6 = host.find(':') != std::string::npos;
  return fmt::format("http://{}:{}", is_ipv6 ? "[" + host + "]" : host, port());
}

int Server::port() const {
  return parts_->http.port();
}

void Server::start(Runtime& runtime, Engine& engine, std::vector<std::string> model_names) {
  PLIMSOLL_CHECK(!parts_->router && !model_names.empty());
  Parts& parts = *parts_;
  parts.router.emplace(runtime, engine, std::move(model_names), parts.options, parts.http_metrics);
  parts.gateway.emplace(parts.options, *parts.router, parts.http_metrics);
  if (parts.options.logs_stats) parts.stats_log.emplace(runtime, engine);
  parts.http.start(*parts.gateway, [&engine](int64_t bytes, std::string_view what) {
    return engine.charge_request(bytes, what);
  });
}

void Server::start_draining() {
  if (parts_->router) parts_->router->start_draining();
}

int Server::open_request_count() const {
  return parts_->router ? parts_->router->open_request_count() : 0;
}

}  // namespace plimsoll
