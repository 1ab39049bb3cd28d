#pragma once

#include <cstdint>
#include <mutex>
#include <string>

#include "server/repository/repository.h"

namespace plimsoll {

class Gpu;

struct TritonMetricsOptions {
  bool has_gpu_metrics = true;
  bool has_cpu_metrics = true;
  bool has_latency_counters = true;  // the summaries are RepositoryOptions::keeps_summaries
};

// Triton's nv_* series, in Prometheus's text format. Any thread may call it.
class TritonMetrics {
 public:
  TritonMetrics(const Runtime& runtime, const Repository& repository,
                const TritonMetricsOptions& options = {});

  // The most that append_to() adds, for the models that are loaded now.
  int64_t bytes_bound() const;
  void append_to(std::string& page) const;

 private:
  struct CpuTicks {
    int64_t busy = 0;
    int64_t all = 0;
  };

  double cpu_utilization() const;

  const Gpu* const gpu_;  // null if none is reported
  const Repository& repository_;
  const TritonMetricsOptions options_;
  const double start_joules_;
  mutable std::mutex mutex_;
  mutable CpuTicks last_ticks_;
  mutable double last_utilization_ = 0;
};

}  // namespace plimsoll
