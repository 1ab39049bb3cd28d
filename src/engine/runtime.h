#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "engine/runtime_options.h"
#include "memory/ledger.h"

namespace plimsoll {

struct PoolReport {
  std::string id;  // "host", "gpu0"
  LedgerReport ledger;
  int64_t measured_bytes = 0;                     // from outside: VmRSS, or the driver's figure
  std::optional<int64_t> highest_measured_bytes;  // VmHWM
};

// Owns the ledgers, the device and the thread pool. Engines are its tenants, and end before it.
class Runtime {
 public:
  explicit Runtime(const RuntimeOptions& options);
  ~Runtime();

  // For tokenizing, templates and other work that must stay off the network and step threads.
  ThreadPool& workers();

  std::vector<PoolReport> pools() const;

  // Asks every tenant to give back what it holds above its floor and does not need now. Returns at
  // once; any thread may call it.
  void ask_to_give_back();
};

}  // namespace plimsoll
