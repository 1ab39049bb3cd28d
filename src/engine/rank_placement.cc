#include "engine/rank_placement.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/byte_size.h"
#include "base/error.h"
#include "engine/neighbours/neighbours.h"
#include "memory/host_memory.h"

namespace plimsoll {
namespace {

// Where memory is shared out, the leader has this part of the host's, within these sizes.
constexpr int64_t kLeaderDivisor = 8;
constexpr int64_t kUsualLeaderBytes = kGiB;
constexpr int64_t kMostLeaderBytes = 8 * kGiB;

PoolLimit share_limit(int64_t bytes, std::string_view whom) {
  return {bytes, "", fmt::format("only {} is free for {}", format_byte_size(bytes), whom)};
}

std::function<LimitNote()> note_of(PoolLimit limit, std::shared_ptr<const UsageProbe> pool) {
  return [limit = std::move(limit), pool = std::move(pool)] {
    return LimitNote{limit.origin, limit.flag,
                     limit.flag.empty() && pool ? describe_holders(*pool) : ""};
  };
}

std::vector<int> choose_indices(const RuntimeOptions& options, int ranks,
                                RankPlacement& placement) {
  std::vector<int> indices = options.gpu_indices;
  if (indices.empty()) {
    indices.resize(ranks);
    std::iota(indices.begin(), indices.end(), 0);
  }
  if (std::ssize(indices) < ranks) {
    fail_input(
        "the split has {} ranks, but --device-ids names only {}\n"
        "  name a GPU for each rank; one that is named twice is shared",
        ranks, indices.size());
  }
  if (std::ssize(indices) > ranks) {
    placement.warnings.push_back(fmt::format(
        "--device-ids names {} GPUs, but only the first {} are used, one for each rank.",
        indices.size(), ranks));
    indices.resize(ranks);
  }
  return indices;
}

// A plan may go on without them.
void report_missing_gpus(const Machine& machine, const RuntimeOptions& options, int ranks,
                         int highest_index, RankPlacement& placement) {
  const int visible = machine.visible_gpus;
  const std::string shortage = fmt::format(
      "{}, but {} visible",
      options.gpu_indices.empty() ? fmt::format("the split takes {} GPUs", ranks)
                                  : fmt::format("--device-ids names GPU {}", highest_index),
      visible == 1 ? "only GPU 0 is" : fmt::format("only GPUs 0 to {} are", visible - 1));
  if (!machine.is_for_running) {
    placement.warnings.push_back(fmt::format(
        "This plan cannot run here: {}. The others are taken to be like the first, and free.",
        shortage));
    return;
  }
  std::string shared;
  for (int rank = 0; rank < ranks; ++rank)
    shared += fmt::format("{}{}", rank > 0 ? "," : "", rank * visible / ranks);
  fail(ErrorKind::kUnavailable,
       "{}\n  use fewer ranks, check CUDA_VISIBLE_DEVICES, or let ranks share a GPU with "
       "--device-ids {}",
       shortage, shared);
}

struct GpuShare {
  std::shared_ptr<Gpu> gpu;  // null if it is assumed
  std::string name;
  PoolLimit limit;  // for each of its ranks
};

std::shared_ptr<Gpu> find_like(const Machine& machine, const GpuCard& first, int index) {
  GpuSearch search = find_gpu(index);
  if (!search.gpu)
    fail(ErrorKind::kUnavailable, "GPU {} cannot be used: {}", index, search.problem);
  const GpuCard& card = search.gpu->card();
  if (card.name != first.name || card.multiprocessors != first.multiprocessors) {
    fail_input(
        "ranks need GPUs of one kind, but GPU {} is an {} and GPU {} an {}\n  choose others with "
        "--device-ids",
        first.index, first.name, index, card.name);
  }
  if (machine.is_for_running && index != first.index) ask_neighbours_to_give_back(card.bus_id);
  return std::move(search.gpu);
}

GpuShare share_gpu(const Machine& machine, const RuntimeOptions& options, GpuCard card, int index,
                   int ranks, RankPlacement& placement) {
  GpuShare share;
  if (machine.gpu && index < machine.visible_gpus) {
    share.gpu = find_like(machine, card, index);
    card = share.gpu->card();
  }
  card.index = index;
  share.name = make_gpu_sizing(card)->traits().name;
  const int64_t free_bytes =
      usable_gpu_bytes(share.gpu ? share.gpu->free_bytes() : card.total_bytes);
  const PoolLimit free = share_limit(
      free_bytes / ranks, ranks == 1 ? fmt::format("the rank on GPU {}", index)
                                     : fmt::format("each of the {} ranks on GPU {}", ranks, index));
  const std::optional<PoolLimit> given = given_gpu_limit(options, card);
  share.limit = given.value_or(free);
  if (!given || given->bytes <= free.bytes || machine.is_card_a_guess) return share;
  // The leader's survey has said so of a rank that has the first GPU to itself.
  if (ranks > 1 || !machine.card || index != machine.card->index) {
    placement.warnings.push_back(
        fmt::format("O{}, although {}.", free.origin.substr(1), given->origin));
  }
  if (machine.is_for_running || !share.gpu) share.limit = free;
  return share;
}

// Returns whether all of the GPUs are in this machine.
bool place_on_gpus(const Machine& machine, const GpuCard& card, const RuntimeOptions& options,
                   RankPlacement& placement) {
  const auto ranks = static_cast<int>(placement.processes.size());
  const std::vector<int> indices = choose_indices(options, ranks, placement);
  const int highest_index = std::ranges::max(indices);
  const bool are_here = machine.gpu && highest_index < machine.visible_gpus;
  if (machine.gpu && !are_here)
    report_missing_gpus(machine, options, ranks, highest_index, placement);

  std::map<int, GpuShare> shares;
  for (int rank = 0; rank < ranks; ++rank) {
    const int index = indices[rank];
    if (!shares.contains(index)) {
      shares[index] = share_gpu(machine, options, card, index,
                                static_cast<int>(std::ranges::count(indices, index)), placement);
    }
    RuntimeOptions& process = placement.processes[rank];
    process.device = DeviceChoice::kCuda;
    process.gpu_indices = {index};
    process.memory_limit_bytes = shares[index].limit.bytes;
    process.cpu_threads = std::max(machine.cpu.thread_count / ranks, 1);
    placement.devices.push_back(shares[index].name);
  }
  const GpuShare& tightest = std::ranges::min_element(shares, {}, [](const auto& entry) {
                               return entry.second.limit.bytes;
                             })->second;
  placement.shares_gpus = std::ssize(shares) < ranks;
  placement.sizing = make_gpu_sizing(card);
  placement.around.device_limit_bytes = tightest.limit.bytes;
  placement.device_limit_note = note_of(tightest.limit, tightest.gpu);
  return are_here;
}

void place_on_cpu(const Machine& machine, RankPlacement& placement) {
  CpuOptions cpu = machine.cpu;
  cpu.thread_count = std::max(cpu.thread_count / static_cast<int>(placement.processes.size()), 1);
  placement.sizing = make_cpu_sizing(cpu);
  for (RuntimeOptions& process : placement.processes) {
    process.device = DeviceChoice::kCpu;
    process.cpu_threads = cpu.thread_count;
    placement.devices.push_back(placement.sizing->traits().name);
  }
}

struct HostLimits {
  PoolLimit rank;
  PoolLimit leader;
};

HostLimits share_host(const Machine& machine, const std::optional<PoolLimit>& given, int ranks,
                      RankPlacement& placement) {
  const int64_t free_bytes = machine.free_host_bytes;
  const int64_t most_bytes = given ? given->bytes : free_bytes;
  const int64_t leader_bytes =
      std::min(most_bytes,
               std::clamp(free_bytes / kLeaderDivisor,
                          std::min(kUsualLeaderBytes, free_bytes / (ranks + 1)), kMostLeaderBytes));
  const int64_t rank_bytes = std::min(most_bytes, (free_bytes - leader_bytes) / ranks);
  HostLimits limits{share_limit(rank_bytes, fmt::format("each of the {} ranks", ranks)),
                    share_limit(free_bytes - ranks * rank_bytes, "the leader")};
  if (!given) return limits;
  if (given->bytes > free_bytes / (ranks + 1)) {
    placement.warnings.push_back(fmt::format(
        "Only {} of the host's memory is free for {} ranks and their leader, although {} for each.",
        format_byte_size(free_bytes), ranks, given->origin));
  }
  for (PoolLimit* const limit : {&limits.rank, &limits.leader}) {
    if (!machine.is_for_running || given->bytes <= limit->bytes) *limit = *given;
  }
  return limits;
}

}  // namespace

RankPlacement place_ranks(const Machine& machine, const RuntimeOptions& options,
                          const Split& split) {
  const int ranks = split.all_ranks();
  RankPlacement placement{.processes = std::vector<RuntimeOptions>(ranks)};
  HostLimits host{machine.host_limit, machine.host_limit};
  if (!machine.card) place_on_cpu(machine, placement);
  if (!machine.card || place_on_gpus(machine, *machine.card, options, placement)) {
    host = share_host(machine, given_host_limit(options, !machine.card), ranks, placement);
  } else {
    placement.assumptions.push_back(
        fmt::format("The machine with those GPUs is taken to have {} of host memory for each rank, "
                    "and for their leader.",
                    format_byte_size(host.rank.bytes)));
  }
  const auto host_pool = std::make_shared<HostProbe>();
  placement.host_limit_note = note_of(host.rank, host_pool);
  placement.leader_limit_note = note_of(host.leader, host_pool);
  placement.leader_host_limit_bytes = host.leader.bytes;
  for (RuntimeOptions& process : placement.processes) {
    process.host_memory_limit_bytes = host.rank.bytes;
    if (!machine.card) process.memory_limit_bytes = host.rank.bytes;
  }

  const DeviceTraits& traits = placement.sizing->traits();
  const CollectivesFootprint collectives = placement.sizing->collectives_footprint(split);
  Surroundings& around = placement.around;
  around.host_limit_bytes = host.rank.bytes;
  around.context_bytes = traits.context_bytes;
  around.program_bytes = program_allowance_bytes(traits) + collectives.host_bytes;
  around.collectives_bytes = collectives.device_bytes;
  if (!machine.card) {
    around.device_limit_bytes = host.rank.bytes;
    placement.device_limit_note = placement.host_limit_note;
  }
  return placement;
}

}  // namespace plimsoll
