#pragma once

#include <vector>

#include "engine/neighbours/neighbours.h"
#include "engine/runtime.h"

namespace plimsoll {

// What `plimsoll ps` is told of a process's pools, and of its ranks'.
inline std::vector<ListedPool> listed_pools(const Runtime& runtime) {
  std::vector<ListedPool> pools;
  for (const PoolReport& report : runtime.pools()) {
    ListedPool& pool =
        pools.emplace_back(ListedPool{report.id, report.ledger.limit_bytes, report.measured_bytes});
    for (int account = 0; account < kAccountCount; ++account) {
      const int64_t bytes = report.ledger.account_bytes[account];
      if (bytes == 0) continue;
      pool.accounts.push_back({std::string(account_name(static_cast<Account>(account))), bytes});
    }
  }
  return pools;
}

}  // namespace plimsoll
