#include "server/http_metrics.h"

#include <fmt/format.h>

namespace plimsoll {

void HttpMetrics::record(const Exchange& exchange) {
  const std::lock_guard lock(mutex_);
  RouteTotals& route = routes_[exchange.route];
  ++route.count;
  route.request_bytes += exchange.request_bytes;
  route.reply_bytes += exchange.reply_bytes;
  MethodTotals& method = route.methods[exchange.method];
  ++method.counts[exchange.status / 100];
  method.seconds.observe(exchange.seconds);
  seconds_.observe(exchange.seconds);
}

void HttpMetrics::write(PrometheusText& text) const {
  const std::lock_guard lock(mutex_);
  const auto for_each_method = [&](auto write_method) {
    for (const auto& [path, route] : routes_) {
      for (const auto& [name, method] : route.methods) {
        write_method(metric_label("handler", path) + "," + metric_label("method", name), method);
      }
    }
  };
  const auto write_sizes = [&](int64_t RouteTotals::* bytes) {
    for (const auto& [path, route] : routes_) {
      text.summary(metric_label("handler", path), route.count, static_cast<double>(route.*bytes));
    }
  };

  text.begin("counter", "http_requests_total", "Requests that have ended.");
  for_each_method([&](const std::string& labels, const MethodTotals& method) {
    for (const auto& [digit, count] : method.counts) {
      text.sample(fmt::format(R"({},status="{}xx")", labels, digit), static_cast<double>(count));
    }
  });
  text.begin("summary", "http_request_size_bytes", "Request bodies that were read.");
  write_sizes(&RouteTotals::request_bytes);
  text.begin("summary", "http_response_size_bytes", "Reply bodies, streams included.");
  write_sizes(&RouteTotals::reply_bytes);
  text.begin("histogram", "http_request_duration_seconds", "From a request to its reply's end.");
  for_each_method([&](const std::string& labels, const MethodTotals& method) {
    text.histogram(labels, method.seconds);
  });
  text.begin("histogram", "http_request_duration_highr_seconds", "The same, in finer buckets.");
  text.histogram("", seconds_);
}

}  // namespace plimsoll
