#include "engine/runtime.h"

#include <unistd.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <utility>

#include "base/log.h"
#include "engine/machine.h"
#include "memory/host_memory.h"
#include "runner/weights.h"

namespace plimsoll {
namespace {

constexpr int kMostWorkers = 8;
constexpr size_t kMostQueuedTasks = 8192;

// The charge outlives the context that it pays for.
struct OpenDevice {
  Reservation context_charge;
  std::unique_ptr<Device> device;
};

}  // namespace

struct Runtime::Parts {
  Parts(const RuntimeOptions& given, Role role)
      : options(given),
        context_kind(role == Role::kRank ? ContextKind::kPrimary : ContextKind::kPrivate),
        machine(role == Role::kRank ? Machine::for_rank(options) : Machine::for_running(options)),
        host_ledger("the host's memory", machine.host_limit.bytes),
        device_ledger(machine.gpu
                          ? Ledger(machine.sizing->traits().name, machine.device_limit.bytes)
                          : host_ledger),
        host_claim(host_ledger.open_claim()),
        device_claim(device_ledger.open_claim()),
        program_charge(host_claim.reserve(Account::kProgram, 0)),
        measured_program_bytes(options.is_embedded ? 0 : host_probe.process_bytes()),
        workers(std::clamp(usable_core_count(), 2, kMostWorkers), kMostQueuedTasks) {
    charge_program();
  }

  // The program is there already, so its charge is not refused; a plan against the limit is.
  void charge_program() {
    constexpr int64_t kHeapSlackBytes = 16 * kMiB;
    program_charge.correct(
        std::max(machine.program_bytes(), measured_program_bytes + kHeapSlackBytes));
    PLIMSOLL_CHECK(host_claim.try_set_floor(program_charge.bytes()));
  }

  std::shared_ptr<OpenDevice> open_device() {
    auto open = std::make_shared<OpenDevice>();
    if (!machine.gpu) {
      open->device = open_cpu_device(machine.cpu);
      return open;
    }
    const DeviceTraits& traits = machine.sizing->traits();
    // With no context nobody holds anything, so its brief peak may use what sleepers are promised.
    const bool has_room = traits.context_opening_bytes <= machine.device_limit.bytes;
    open->context_charge =
        device_claim.reserve(Account::kContext, has_room ? 0 : traits.context_opening_bytes);
    open->context_charge.correct(traits.context_opening_bytes);
    const int64_t before_bytes = machine.gpu->process_bytes();
    open->device = machine.gpu->open_with(context_kind);
    const int64_t measured_bytes = machine.gpu->process_bytes() - before_bytes;
    log_debug("the context takes {}", format_byte_size(measured_bytes));
    const bool is_ours =
        machine.gpu->sees_own_process() || measured_bytes <= traits.context_opening_bytes;
    context_bytes = std::max(traits.context_bytes, is_ours ? measured_bytes : 0);
    open->context_charge.correct(context_bytes);
    return open;
  }

  // Listed for as long as the result lasts.
  template <typename Entry>
  Tenancy enlist(std::list<Entry>& list, Entry entry) {
    std::unique_lock lock(tenants_mutex);
    const auto place = list.insert(list.end(), std::move(entry));
    lock.unlock();  // the deleter runs at once if there is no memory for the pointer
    return {&*place, [this, &list, place](void*) {
              const std::lock_guard leaving(tenants_mutex);
              list.erase(place);
            }};
  }

  const RuntimeOptions options;
  const ContextKind context_kind;
  const HostProbe host_probe;
  const Machine machine;
  const Ledger host_ledger;
  const Ledger device_ledger;
  Claim host_claim;
  const Claim device_claim;

  mutable std::recursive_mutex mutex;
  Reservation program_charge;
  int64_t measured_program_bytes;
  int64_t context_bytes = 0;
  Reservation collectives_charge;
  std::weak_ptr<OpenDevice> device;
  bool has_opened_device = false;

  std::mutex tenants_mutex;
  std::list<std::function<void()>> tenants;
  std::list<std::function<std::vector<PoolReport>()>> other_pools;
  ThreadPool workers;
};

Runtime::Runtime(const RuntimeOptions& options, Role role)
    : parts_(std::make_unique<Parts>(options, role)) {
  for (const std::string& warning : parts_->machine.warnings) log_warning("{}", warning);
}

Runtime::~Runtime() {
  parts_.reset();
  trim_heap();
}

ThreadPool& Runtime::workers() {
  return parts_->workers;
}

std::vector<PoolReport> Runtime::pools() const {
  const HostProbe& host = parts_->host_probe;
  std::vector<PoolReport> pools = {
      {"host", parts_->host_ledger.report(), host.process_bytes(), host.highest_process_bytes()}};
  if (parts_->machine.gpu) {
    const Gpu& gpu = *parts_->machine.gpu;
    pools.push_back({fmt::format("gpu{}", gpu.card().index), parts_->device_ledger.report(),
                     gpu.process_bytes()});
  }
  for (PoolReport& pool : pools) pool.pid = ::getpid();
  const std::lock_guard lock(parts_->tenants_mutex);
  for (const auto& list : parts_->other_pools) std::ranges::move(list(), std::back_inserter(pools));
  return pools;
}

void Runtime::ask_to_give_back() {
  const std::lock_guard lock(parts_->tenants_mutex);
  for (const std::function<void()>& give_back : parts_->tenants) give_back();
}

const RuntimeOptions& Runtime::options() const {
  return parts_->options;
}

const Machine& Runtime::machine() const {
  return parts_->machine;
}

std::string Runtime::describe_holders() const {
  const Gpu* const gpu = parts_->machine.gpu.get();
  return gpu != nullptr ? plimsoll::describe_holders(*gpu)
                        : plimsoll::describe_holders(parts_->host_probe);
}

const Ledger& Runtime::device_ledger() const {
  return parts_->device_ledger;
}

const Ledger& Runtime::host_ledger() const {
  return parts_->host_ledger;
}

Surroundings Runtime::surroundings(int vocabulary_size) const {
  const std::lock_guard lock(parts_->mutex);
  Surroundings around = parts_->machine.surroundings(vocabulary_size);
  around.context_bytes = std::max(around.context_bytes, parts_->context_bytes);
  around.program_bytes = parts_->program_charge.bytes();
  around.collectives_bytes = parts_->collectives_charge.bytes();
  // What other tenants are promised is not this one's to plan with.
  around.host_limit_bytes = parts_->host_claim.ceiling_bytes();
  around.device_limit_bytes =
      parts_->machine.gpu ? parts_->device_claim.ceiling_bytes() : around.host_limit_bytes;
  return around;
}

std::shared_ptr<Device> Runtime::share_device() {
  const std::lock_guard lock(parts_->mutex);
  std::shared_ptr<OpenDevice> open = parts_->device.lock();
  if (!open) {
    const auto open_device = [&] { open = parts_->open_device(); };
    // A later context takes again what the first gave back.
    std::exchange(parts_->has_opened_device, true) ? open_device()
                                                   : measure_program_around(open_device);
    parts_->device = open;
  }
  return {open, open->device.get()};
}

bool Runtime::has_open_device() const {
  const std::lock_guard lock(parts_->mutex);
  return !parts_->device.expired();
}

void Runtime::measure_program_around(const std::function<void()>& call, int64_t charged_bytes) {
  const std::lock_guard lock(parts_->mutex);
  const int64_t before_bytes = parts_->host_probe.process_bytes();
  const int64_t charged_before_bytes = parts_->host_ledger.report().charged_bytes;
  call();
  // Other tenants have gone on taking memory meanwhile.
  if (has_several_tenants()) {
    charged_bytes =
        std::max(charged_bytes, parts_->host_ledger.report().charged_bytes - charged_before_bytes);
  }
  parts_->measured_program_bytes +=
      std::max<int64_t>(parts_->host_probe.process_bytes() - before_bytes - charged_bytes, 0);
  log_debug("the program takes {}", format_byte_size(parts_->measured_program_bytes));
  parts_->charge_program();
}

std::string Runtime::open_meeting(const Split& split) {
  std::string meeting;
  measure_program_around([&] { meeting = share_device()->open_meeting(split); });
  return meeting;
}

void Runtime::join(const Shard& shard, const std::string& meeting, bool shares_gpu) {
  const std::shared_ptr<Device> device = share_device();
  const Gpu* const gpu = parts_->machine.gpu.get();
  Reservation& charge = parts_->collectives_charge;
  charge = parts_->device_claim.reserve(
      Account::kCollectives, device->sizing().collectives_footprint(shard.split).device_bytes);
  if (gpu == nullptr) return device->join(shard, meeting, {});

  constexpr int64_t kScratchBytes = 24 * kMiB;
  Region scratch(device->mapper(), parts_->device_claim, Account::kScratch, kScratchBytes);
  require_mapped(scratch.grow_to(kScratchBytes), *device, "joining the ranks", kScratchBytes);
  const int64_t before_bytes = gpu->process_bytes();
  measure_program_around([&] { device->join(shard, meeting, {scratch.base(), kScratchBytes}); });
  const int64_t measured_bytes = gpu->process_bytes() - before_bytes;
  log_debug("the collectives take {}", format_byte_size(measured_bytes));
  if (gpu->sees_own_process() || !shares_gpu) {
    charge.correct(std::max(charge.bytes(), measured_bytes));
  } else if (shard.rank == 0) {
    log_warning(
        "The driver does not tell what each rank on one GPU holds, so NCCL is only taken to need "
        "{}.",
        format_byte_size(charge.bytes()));
  }
}

Tenancy Runtime::add_tenant(std::function<void()> give_back) {
  return parts_->enlist(parts_->tenants, std::move(give_back));
}

Tenancy Runtime::add_pools(std::function<std::vector<PoolReport>()> list) {
  return parts_->enlist(parts_->other_pools, std::move(list));
}

bool Runtime::has_several_tenants() const {
  const std::lock_guard lock(parts_->tenants_mutex);
  return parts_->tenants.size() > 1;
}

}  // namespace plimsoll
