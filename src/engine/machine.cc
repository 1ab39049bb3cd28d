#include "engine/machine.h"

#include <algorithm>

#include "base/error.h"
#include "base/process.h"
#include "base/thread_pool.h"
#include "engine/neighbours/neighbours.h"
#include "memory/host_memory.h"
#include "text/tokenizer/tokenizer.h"

namespace plimsoll {
namespace {

constexpr int64_t kProgramBytes = 40 * kMiB;
// Nobody can take all that is reported free: page tables and the driver need some of it.
constexpr int64_t kGpuMarginBytes = 128 * kMiB;
constexpr int64_t kHostMarginDivisor = 50;

PoolLimit flag_limit(int64_t bytes, std::string_view flag) {
  return {bytes, std::string(flag),
          fmt::format("the limit is {} ({})", format_byte_size(bytes), flag)};
}

PoolLimit free_limit(int64_t bytes) {
  bytes = std::max<int64_t>(bytes, 0);
  return {bytes, "", fmt::format("only {} is free", format_byte_size(bytes))};
}

void lower(std::optional<PoolLimit>& limit, std::optional<int64_t> bytes, std::string_view flag) {
  if (bytes && (!limit || *bytes < limit->bytes)) limit = flag_limit(*bytes, flag);
}

PoolLimit settle(const std::optional<PoolLimit>& given, const PoolLimit& free, bool is_for_running,
                 std::vector<std::string>& warnings) {
  if (!given) return free;
  if (given->bytes <= free.bytes) return *given;
  warnings.push_back(
      fmt::format("Only {} is free, although {}.", format_byte_size(free.bytes), given->origin));
  return is_for_running ? free : *given;
}

void choose_gpu(Machine& machine, const RuntimeOptions& options, bool may_be_absent) {
  const DeviceChoice choice = options.device;
  if (choice == DeviceChoice::kCpu) return;
  const int index = options.gpu_indices.empty() ? 0 : options.gpu_indices.front();
  GpuSearch search = find_gpu(index);
  machine.visible_gpus = std::max(search.visible_count, search.gpu ? index + 1 : 0);
  if (!search.gpu && search.visible_count > 0 && index >= search.visible_count && !may_be_absent) {
    fail_input("--device-ids names GPU {}, but the visible ones go from 0 to {}", index,
               search.visible_count - 1);
  }
  if (!search.gpu && choice == DeviceChoice::kCuda && !may_be_absent) {
    fail(ErrorKind::kUnavailable,
         "--device cuda cannot be used: {}\n"
         "  use --device cpu; `plimsoll plan` can assume a GPU, given --memory-limit or --gpu",
         search.problem);
  }
  if (!search.gpu && choice == DeviceChoice::kAuto && search.hardware_is_present) {
    machine.warnings.push_back("The CPU computes, because " + search.problem);
  }
  machine.gpu = std::move(search.gpu);
}

void assume_gpu(Machine& machine, const RuntimeOptions& options,
                const std::optional<std::string>& gpu_name) {
  GpuCard card = gpu_name ? known_gpu_card(*gpu_name) : default_gpu_card();
  machine.assumptions.push_back(
      fmt::format("The GPU is taken to be {}an NVIDIA {}, with {} multiprocessors and no other "
                  "process on it.",
                  gpu_name ? "" : "like ", card.name, card.multiprocessors));
  if (!gpu_name) card.total_bytes = std::max(card.total_bytes, *options.memory_limit_bytes + kGiB);
  machine.device_limit =
      settle(given_gpu_limit(options, card), free_limit(usable_gpu_bytes(card.total_bytes)), true,
             machine.warnings);
  if (!options.gpu_indices.empty()) card.index = options.gpu_indices.front();
  machine.sizing = make_gpu_sizing(card);
  machine.card = card;
  machine.is_card_a_guess = !gpu_name;
}

Machine survey(const RuntimeOptions& options, bool is_for_running,
               const std::optional<std::string>& gpu_name) {
  if (options.gpu_memory_utilization &&
      !(*options.gpu_memory_utilization > 0 && *options.gpu_memory_utilization <= 1)) {
    fail_input("--gpu-memory-utilization is {}, but it must be above 0 and at most 1",
               *options.gpu_memory_utilization);
  }
  if (gpu_name && options.device == DeviceChoice::kCpu) {
    fail_input("--gpu names a card, but --device is cpu\n  leave one of them out");
  }
  Machine machine;
  machine.is_for_running = is_for_running;
  machine.named_gpus = static_cast<int>(options.gpu_indices.size());
  machine.cpu.thread_count = options.cpu_threads.value_or(usable_core_count());
  if (!gpu_name) {
    const bool may_be_absent = !is_for_running && options.memory_limit_bytes.has_value();
    choose_gpu(machine, options, may_be_absent);
  }

  if (is_for_running) ask_neighbours_to_give_back(machine.device_id());

  if (machine.gpu) {
    machine.sizing = make_gpu_sizing(machine.gpu->card());
    machine.card = machine.gpu->card();
    machine.own_gpu_bytes = machine.gpu->process_bytes();
    machine.device_limit = settle(given_gpu_limit(options, machine.gpu->card()),
                                  free_limit(usable_gpu_bytes(machine.gpu->free_bytes())),
                                  is_for_running, machine.warnings);
  } else if (gpu_name || options.device == DeviceChoice::kCuda) {
    assume_gpu(machine, options, gpu_name);
  } else {
    machine.sizing = make_cpu_sizing(machine.cpu);
    if (!options.gpu_indices.empty()) {
      machine.warnings.emplace_back("--device-ids has no effect, as the CPU computes.");
    }
    if (options.gpu_memory_utilization) {
      machine.warnings.emplace_back("--gpu-memory-utilization has no effect, as the CPU computes.");
    }
  }

  const HostProbe host;
  const int64_t host_bytes = host.free_bytes() + (options.is_embedded ? 0 : host.process_bytes());
  machine.free_host_bytes = host_bytes - host_bytes / kHostMarginDivisor;
  machine.host_limit =
      settle(given_host_limit(options, !machine.card), free_limit(machine.free_host_bytes),
             is_for_running, machine.warnings);
  if (machine.sizing->traits().is_host) machine.device_limit = machine.host_limit;
  return machine;
}

}  // namespace

Machine Machine::for_running(const RuntimeOptions& options) {
  return survey(options, true, std::nullopt);
}

Machine Machine::for_planning(const RuntimeOptions& options,
                              const std::optional<std::string>& gpu_name) {
  return survey(options, false, gpu_name);
}

Machine Machine::for_rank(const RuntimeOptions& options) {
  Machine machine = survey(options, false, std::nullopt);
  if (machine.card && !machine.gpu) {
    fail(ErrorKind::kUnavailable, "its GPU cannot be used: {}",
         find_gpu(machine.card->index).problem);
  }
  machine.warnings.clear();
  return machine;
}

int64_t Machine::program_bytes() const {
  return program_allowance_bytes(sizing->traits());
}

Surroundings Machine::surroundings(int vocabulary_size) const {
  return {.device_limit_bytes = device_limit.bytes,
          .host_limit_bytes = host_limit.bytes,
          .context_bytes = sizing->traits().context_bytes,
          .program_bytes = program_bytes(),
          .tokenizer_bytes = Tokenizer::resident_bytes_bound(vocabulary_size),
          .tokenizer_loading_bytes = Tokenizer::loading_bytes_bound(vocabulary_size)};
}

std::string Machine::device_id() const {
  return gpu ? gpu->card().bus_id : kCpuDeviceId;
}

LimitNote Machine::device_limit_note() const {
  if (sizing->traits().is_host) return host_limit_note();
  if (!gpu || !device_limit.flag.empty()) return {device_limit.origin, device_limit.flag};
  std::string own;
  if (own_gpu_bytes > 0) {
    own = fmt::format(
        "\n  {} is held by this process, for PyTorch or another engine: free that first",
        format_byte_size(own_gpu_bytes));
  }
  return {.origin = device_limit.origin, .holders = own + describe_holders(*gpu)};
}

LimitNote Machine::host_limit_note() const {
  if (!host_limit.flag.empty()) return {host_limit.origin, host_limit.flag};
  return {.origin = host_limit.origin, .holders = describe_holders(HostProbe())};
}

int64_t program_allowance_bytes(const DeviceTraits& traits) {
  return kProgramBytes + traits.host_program_bytes;
}

std::optional<PoolLimit> given_gpu_limit(const RuntimeOptions& options, const GpuCard& card) {
  std::optional<PoolLimit> limit;
  lower(limit, options.memory_limit_bytes, "--memory-limit");
  if (const std::optional<double> share = options.gpu_memory_utilization) {
    lower(limit, static_cast<int64_t>(*share * static_cast<double>(card.total_bytes)),
          "--gpu-memory-utilization");
  }
  return limit;
}

std::optional<PoolLimit> given_host_limit(const RuntimeOptions& options, bool is_device) {
  std::optional<PoolLimit> limit;
  lower(limit, options.host_memory_limit_bytes, "--host-memory-limit");
  if (is_device) lower(limit, options.memory_limit_bytes, "--memory-limit");
  return limit;
}

int64_t usable_gpu_bytes(int64_t free_bytes) {
  return std::max<int64_t>(free_bytes - kGpuMarginBytes, 0);
}

void require_free(const UsageProbe& pool, int64_t bytes, const std::string& device_id,
                  std::string_view name) {
  if (pool.free_bytes() >= bytes) return;
  ask_neighbours_to_give_back(device_id);
  const int64_t free_bytes = pool.free_bytes();
  if (free_bytes >= bytes) return;
  fail(ErrorKind::kUnavailable, "waking needs {} on {}, but only {} is free",
       format_byte_size(bytes), name, format_byte_size(free_bytes));
}

std::string describe_holders(const UsageProbe& pool) {
  constexpr size_t kMostHolders = 4;
  constexpr int64_t kSmallestNamedBytes = 128 * kMiB;
  std::vector<MemoryHolder> holders = pool.other_holders();
  std::erase_if(holders,
                [](const MemoryHolder& holder) { return holder.bytes < kSmallestNamedBytes; });
  if (holders.empty()) return "";
  std::ranges::sort(holders, std::greater(), &MemoryHolder::bytes);
  holders.resize(std::min(holders.size(), kMostHolders));
  std::string lines;
  for (const MemoryHolder& holder : holders) {
    lines += fmt::format("\n  {} is held by pid {}: {}", format_byte_size(holder.bytes), holder.pid,
                         describe_command(holder.pid));
  }
  return lines +
         fmt::format("\n  stop {} with `kill PID`, or a Plimsoll server with `plimsoll stop`",
                     holders.size() == 1 ? "that process" : "those that you can spare");
}

}  // namespace plimsoll
