#pragma once

#include "base/ticker.h"
#include "server/tenants.h"

namespace plimsoll {

// Logs each tenant's throughput every ten seconds, unless nothing has happened in them.
class StatsLog {
 public:
  explicit StatsLog(const Tenants& tenants);

 private:
  Ticker ticker_;
};

}  // namespace plimsoll
