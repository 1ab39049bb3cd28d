#pragma once

#include <array>
#include <map>
#include <mutex>
#include <string_view>

#include "server/common/prometheus_text.h"

namespace plimsoll {

// One request and its reply. The texts are the server's own and outlive it, so clients cannot add
// series.
struct Exchange {
  std::string_view route;
  std::string_view method;
  int status = 0;
  int64_t request_bytes = 0;
  int64_t reply_bytes = 0;
  double seconds = 0;
};

// The HTTP series that vLLM has from its web framework. Any thread may call it.
class HttpMetrics {
 public:
  void record(const Exchange& exchange);
  void write(PrometheusText& text) const;

 private:
  static constexpr auto kCoarseSeconds = std::to_array<double>({0.1, 0.5, 1});
  static constexpr auto kFineSeconds =
      std::to_array<double>({0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1,  1.5, 2,
                             2.5,  3,     3.5,  4,     4.5, 5,    7.5, 10,   30, 60});

  struct MethodTotals {
    std::map<int, int64_t> counts;  // by the status's first digit
    Histogram seconds{kCoarseSeconds};
  };
  struct RouteTotals {
    std::map<std::string_view, MethodTotals> methods;
    int64_t count = 0;
    int64_t request_bytes = 0;
    int64_t reply_bytes = 0;
  };

  mutable std::mutex mutex_;
  std::map<std::string_view, RouteTotals> routes_;
  Histogram seconds_{kFineSeconds};
};

}  // namespace plimsoll
