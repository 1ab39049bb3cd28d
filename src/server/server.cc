#include "server/server.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "server/gateway.h"
#include "server/health_log.h"
#include "server/http/http_server.h"
#include "server/stats_log.h"

namespace plimsoll {
namespace {

// Lets only /metrics through, so that its port can be opened to a monitor alone.
class MetricsGate final : public http::Handler {
 public:
  explicit MetricsGate(Gateway& gateway) : gateway_(gateway) {}

  void check_head(const http::Request& request) override {
    if (request.path != "/metrics" && request.path != "/metrics/") {
      throw http::Refusal(404, "this port serves only /metrics");
    }
    gateway_.check_head(request);
  }
  std::unique_ptr<http::Reply> answer(http::Request request, http::Waker wake) override {
    return gateway_.answer(std::move(request), std::move(wake));
  }
  std::unique_ptr<http::Reply> refuse(const http::Request& request,
                                      const http::Refusal& refusal) override {
    return gateway_.refuse(request, refusal);
  }

 private:
  Gateway& gateway_;
};

}  // namespace

struct Server::Parts {
  explicit Parts(ServerOptions server_options) : options(std::move(server_options)) {
    if (options.serves_http) {
      http.emplace(http::HttpOptions{
          .host = options.host,
          .port = options.port,
          .unix_socket = options.unix_socket,
          .thread_count = options.thread_count.value_or(std::clamp(usable_core_count() / 4, 2, 4)),
          .max_body_bytes = options.max_body_bytes});
    }
    if (options.metrics_endpoint) {
      metrics_http.emplace(http::HttpOptions{.host = options.metrics_endpoint->host,
                                             .port = options.metrics_endpoint->port,
                                             .flags = {"--metrics-address", "--metrics-port"},
                                             .thread_count = 1,
                                             .max_body_bytes = kKiB,
                                             .spare_connections = 4});
    }
  }

  const ServerOptions options;
  HttpMetrics http_metrics;
  std::optional<Tenants> tenants;
  std::optional<Router> router;
  std::optional<Gateway> gateway;
  std::optional<MetricsGate> metrics_gate;
  std::optional<HealthLog> health_log;
  std::optional<StatsLog> stats_log;
  // Last, so that they stop first.
  std::optional<http::HttpServer> metrics_http;
  std::optional<http::HttpServer> http;
};

Server::Server(const ServerOptions& options) : parts_(std::make_unique<Parts>(options)) {}

Server::~Server() = default;

std::string Server::url() const {
  const std::string& path = parts_->options.unix_socket;
  if (!path.empty()) return "unix:" + std::filesystem::absolute(path).lexically_normal().string();
  return "http://" + host_and_port(parts_->options.host, port());
}

int Server::port() const {
  return parts_->http.value().port();
}

std::string Server::metrics_url() const {
  return fmt::format("http://{}/metrics",
                     host_and_port(parts_->options.metrics_endpoint.value().host,
                                   parts_->metrics_http.value().port()));
}

void Server::start(Tenants served) {
  PLIMSOLL_CHECK(!parts_->router);
  PLIMSOLL_CHECK(!served.engines().empty() || served.repository != nullptr);
  Parts& parts = *parts_;
  const Tenants& tenants = parts.tenants.emplace(std::move(served));
  Router& router = parts.router.emplace(tenants, parts.options, parts.http_metrics);
  Gateway& gateway = parts.gateway.emplace(parts.options, router, parts.http_metrics);
  parts.health_log.emplace(tenants);
  if (parts.options.logs_stats) parts.stats_log.emplace(tenants);
  const http::ChargeFunction charge = [&tenants](int64_t bytes, std::string_view what) {
    return tenants.charge_request(bytes, what);
  };
  if (parts.http) parts.http->start(gateway, charge);
  if (parts.metrics_http) parts.metrics_http->start(parts.metrics_gate.emplace(gateway), charge);
}

void Server::start_draining() {
  if (parts_->router) parts_->router->start_draining();
}

int Server::open_request_count() const {
  return parts_->router ? parts_->router->open_request_count() : 0;
}

}  // namespace plimsoll
