#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/split.h"
#include "base/thread_pool.h"
#include "engine/runtime_options.h"
#include "memory/ledger.h"

namespace plimsoll {

class Device;
struct Machine;
struct Surroundings;

struct PoolReport {
  std::string id;  // "host", "gpu0"; a rank's: "rank1.host", "rank1.gpu1"
  LedgerReport ledger;
  int64_t measured_bytes = 0;                     // from outside: VmRSS, or the driver's figure
  std::optional<int64_t> highest_measured_bytes;  // VmHWM
  int pid = 0;

  bool is_host() const { return id.ends_with("host"); }
};

using Tenancy = std::shared_ptr<void>;

// Owns the ledgers, the device and the thread pool. Engines are its tenants, and end before it.
class Runtime {
 public:
  enum class Role { kOwnMaster, kRank };

  explicit Runtime(const RuntimeOptions& options, Role role = Role::kOwnMaster);
  ~Runtime();

  // For tokenizing, templates and other work that must stay off the network and step threads.
  ThreadPool& workers();

  // This process's, then its ranks'.
  std::vector<PoolReport> pools() const;

  // Asks every tenant to give back what it holds above its floor and does not need now. Returns at
  // once; any thread may call it.
  void ask_to_give_back();

  // For tenants.
  const RuntimeOptions& options() const;
  const Machine& machine() const;
  // Lines that name who else holds the device's memory; possibly none.
  std::string describe_holders() const;
  const Ledger& device_ledger() const;
  const Ledger& host_ledger() const;
  // The allowances for foreign bytes, or more where more has been measured.
  Surroundings surroundings(int vocabulary_size) const;
  // Opens the device for the first caller. Its context ends with the last pointer to it.
  std::shared_ptr<Device> share_device();
  bool has_open_device() const;
  // Runs a call in which the device's libraries may take host memory, and charges what they took.
  // The call itself makes `charged_bytes` resident, under a charge of its own.
  void measure_program_around(const std::function<void()>& call, int64_t charged_bytes = 0);
  // `give_back` is called by ask_to_give_back() for as long as the Tenancy lasts.
  Tenancy add_tenant(std::function<void()> give_back);
  bool has_several_tenants() const;
  // `list` is called by pools() for as long as the Tenancy lasts.
  Tenancy add_pools(std::function<std::vector<PoolReport>()> list);

  // For a rank whose device is open. As Device's functions, with what they take charged.
  std::string open_meeting(const Split& split);
  void join(const Shard& shard, const std::string& meeting, bool shares_gpu);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace plimsoll
