#pragma once

#include "base/ticker.h"
#include "server/tenants.h"

namespace plimsoll {

// Logs when /health begins to fail and when it recovers, for a server that nobody probes.
class HealthLog {
 public:
  explicit HealthLog(const Tenants& tenants);

 private:
  void log_change();

  const Tenants& tenants_;
  bool was_healthy_ = true;
  Ticker ticker_;
};

}  // namespace plimsoll
