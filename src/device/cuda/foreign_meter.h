#pragma once

#include <cstdint>
#include <utility>

#include "memory/usage_probe.h"

namespace plimsoll::gpu {

// Adds up what the driver takes by itself during calls that may load kernels or record graphs. Only
// differences count, so whatever else lives in the process stays out of it.
class ForeignMeter {
 public:
  explicit ForeignMeter(const UsageProbe& probe) : probe_(probe) {}

  // Calls may nest.
  template <typename Call>
  void around(Call&& call) {
    const int64_t earlier_bytes = measured_bytes_;
    const int64_t before_bytes = probe_.process_bytes();
    std::forward<Call>(call)();
    measured_bytes_ = earlier_bytes + probe_.process_bytes() - before_bytes;
  }

  int64_t measured_bytes() const { return measured_bytes_; }

 private:
  const UsageProbe& probe_;
  int64_t measured_bytes_ = 0;
};

}  // namespace plimsoll::gpu
