#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "server/http/message.h"
#include "server/http_metrics.h"
#include "server/kserve/triton_metrics.h"
#include "server/tenants.h"

namespace plimsoll {

// The share of the planned cache that sequences hold, from 0 to 1.
double cache_usage(const EngineStats& stats, const Plan& plan);

// GET /metrics. It reads what the step loop last published, so it never waits for a step.
class MetricsPage {
 public:
  // It must outlive its replies.
  MetricsPage(const Tenants& tenants, const HttpMetrics& http,
              const std::optional<TritonMetricsOptions>& triton_options);

  std::unique_ptr<http::Reply> reply();

 private:
  class PageReply;

  int64_t bytes_bound() const;

  const Tenants& tenants_;
  const HttpMetrics& http_;
  const std::unique_ptr<TritonMetrics> triton_;
  // For one scrape at a time, since metrics matter most when the memory is full.
  const Reservation standing_charge_;
  std::atomic<bool> is_standing_charge_taken_ = false;
};

}  // namespace plimsoll
