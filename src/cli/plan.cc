#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "base/byte_size.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/memory_bars.h"
#include "engine/planning.h"
#include "engine/reports.h"
#include "plan/splits.h"
#include "server/repository/repository_plan.h"

namespace plimsoll {
namespace {

void print_row(std::string_view name, std::string_view floor, std::string_view peak) {
  fmt::print("  {:<16}{:>12}{:>12}\n", name, floor, peak);
}

void print_bars(std::span<const MemoryBar> bars, int64_t limit_bytes) {
  fmt::print("\n{}", draw_memory_bars(bars, limit_bytes, Terminal::of_standard_output()));
}

void print_pool(const PoolPlan& pool, std::string_view name) {
  fmt::print("\nOn {}\n", name);
  print_row("", "floor", "peak");
  MemoryBar floor{.label = "floor", .total_bytes = pool.floor_bytes};
  MemoryBar peak{.label = "peak", .total_bytes = pool.peak_bytes};
  for (const PlanLine& line : pool.lines) {
    const std::string account(account_name(line.account));
    print_row(account, format_byte_size(line.floor_bytes), format_byte_size(line.peak_bytes));
    floor.accounts.push_back({account, line.floor_bytes});
    peak.accounts.push_back({account, line.peak_bytes});
  }
  print_row("needed", format_byte_size(pool.floor_bytes), format_byte_size(pool.peak_bytes));
  print_row("limit", format_byte_size(pool.limit_bytes), format_byte_size(pool.limit_bytes));
  print_bars(std::array{floor, peak}, pool.limit_bytes);
}

bool have_same_figures(const PoolPlan& one, const PoolPlan& other) {
  const auto figures = [](const PlanLine& line) {
    return std::tuple(line.account, line.floor_bytes, line.peak_bytes);
  };
  return std::ranges::equal(one.lines, other.lines, {}, figures, figures);
}

// One table for all the ranks that have the same figures.
void print_rank_pools(std::span<const PoolPlan> pools, std::string_view name) {
  std::vector<bool> is_printed(pools.size());
  for (size_t first = 0; first < pools.size(); ++first) {
    if (is_printed[first]) continue;
    std::vector<size_t> ranks;
    for (size_t rank = first; rank < pools.size(); ++rank) {
      if (!have_same_figures(pools[first], pools[rank])) continue;
      is_printed[rank] = true;
      ranks.push_back(rank);
    }
    print_pool(pools[first],
               fmt::format("{}, in {} {}", name, ranks.size() > 1 ? "each of the ranks" : "rank",
                           fmt::join(ranks, ", ")));
  }
}

void print_ranks(const Plan& plan) {
  const auto print = [](auto... cells) {
    fmt::print(fmt::runtime("  {:>4}{:>9}{:>7}{:>10}{:>12}{:>12}  {}\n"), cells...);
  };
  fmt::print("\n");
  print("rank", "replica", "stage", "layers", "floor", "peak", "device");
  std::vector<PoolPlan> devices;
  std::vector<PoolPlan> hosts;
  for (const RankPlan& rank : plan.ranks) {
    print(devices.size(), rank.replica, rank.shard.stage(),
          fmt::format("{}-{}", rank.first_layer, rank.end_layer - 1),
          format_byte_size(rank.device.floor_bytes), format_byte_size(rank.device.peak_bytes),
          rank.device.name);
    devices.push_back(rank.device);
    if (rank.host) hosts.push_back(*rank.host);
  }
  print_rank_pools(devices, plan.host ? "the GPU" : "the CPU");
  print_rank_pools(hosts, "the host");
}

std::string size_or_dash(int64_t bytes) {
  return bytes > 0 ? format_byte_size(bytes) : "-";
}

std::string requests_at_once(const PlanSummary& summary) {
  return summary.fits ? std::to_string(summary.concurrent_longest_requests) : "does not fit";
}

void print_splits(const Plan& plan) {
  const auto print_start = [](std::string_view mark, auto... cells) {
    fmt::print(fmt::runtime("{:<2}{:>6}{:>10}{:>10}{:>9}  "), mark, cells...);
  };
  const auto print_end = [](auto... cells) {
    fmt::print(fmt::runtime("{:<20}{:<10}{:>9}{:>14}{:>12}{:>16}\n"), cells...);
  };
  const int gpus = plan.split.all_ranks();
  fmt::print("\nSplits of {} GPU{}, the best first (* is this plan)\n", gpus, gpus == 1 ? "" : "s");
  print_start("", "tensor", "pipeline", "replicas", "experts");
  print_end("weights", "KV cache", "context", "at once", "floor", "layers on host");
  for (const SplitSummary& other : plan.splits) {
    const Split& split = other.split;
    print_start(split == plan.split ? "*" : "", split.tensor_ranks, split.stages, split.replicas,
                split.spreads_experts ? "spread" : "-");
    if (!other.misfit.empty()) {
      fmt::print("does not divide: {}\n", other.misfit);
      continue;
    }
    print_end(other.quantization.value_or("bfloat16"), other.kv_cache_dtype, other.max_model_len,
              requests_at_once(other), format_byte_size(other.floor_bytes),
              size_or_dash(other.host_layer_bytes));
  }
  if (plan.fits && gpus > 1) fmt::print("\nTo serve this plan, add {}\n", split_flags(plan.split));
}

void print_sentences(std::string_view heading, const std::vector<std::string>& sentences) {
  if (!sentences.empty()) fmt::print("\n{}\n", heading);
  for (const std::string& sentence : sentences) fmt::print("  - {}\n", sentence);
}

void print_alternatives(const Plan& plan) {
  const auto print = [](std::string_view mark, auto... cells) {
    fmt::print(fmt::runtime("{:<2}{:<20}{:<10}{:>9}{:>14}{:>12}{:>12}{:>16}\n"), mark, cells...);
  };
  fmt::print("\nAlternatives, from --quantization and --kv-cache-dtype{}\n",
             plan.fits ? " (* is this plan)" : "");
  print("", "weights", "KV cache", "context", "at once", "floor", "weights",
        plan.host ? "layers on host" : "");
  for (const PlanSummary& other : plan.alternatives) {
    print(plan.fits_with_formats_of(other) ? "*" : "", other.quantization.value_or("bfloat16"),
          other.kv_cache_dtype, other.max_model_len, requests_at_once(other),
          format_byte_size(other.floor_bytes), format_byte_size(other.weights_bytes),
          plan.host ? size_or_dash(other.host_layer_bytes) : "");
  }
}

void print_table(const Plan& plan) {
  fmt::print("{} ({}) {}\n", plan.model, plan.architecture, plan.fits ? "fits" : "does not fit");
  if (plan.leader) {
    print_ranks(plan);
    print_pool(*plan.leader, plan.leader->name);
  } else {
    print_pool(plan.device, plan.device.name);
    if (plan.host) print_pool(*plan.host, plan.host->name);
  }
  fmt::print(
      "\nThe floor is what one longest request needs. The peak is the most that any traffic "
      "takes.\n\n");
  fmt::print("  Weights     {}\n", plan.quantization.value_or("bfloat16"));
  fmt::print("  Activations {}\n", plan.activation_dtype);
  fmt::print("  Context     {} tokens, at {} a token in {}{}\n", plan.max_model_len,
             format_byte_size(plan.kv_bytes_per_token), plan.kv_cache_dtype,
             plan.leader ? " on each rank" : "");
  if (plan.fits) {
    fmt::print("  KV cache    up to {} tokens; longest requests at once: {}\n",
               plan.kv_capacity_tokens, plan.concurrent_longest_requests);
    fmt::print("  One step    up to {} tokens of {} sequences\n", plan.max_num_batched_tokens,
               plan.max_num_seqs);
  }
  print_alternatives(plan);
  print_sentences("Decisions", plan.decisions);
  print_sentences("Assumptions", plan.assumptions);
  print_sentences("Warnings", plan.warnings);
  if (!plan.splits.empty()) print_splits(plan);
}

void print_table(const RepositoryPlan& plan) {
  const auto print = [](std::string_view name, int64_t bytes) {
    fmt::print("  {:<16}{:>12}\n", name, format_byte_size(bytes));
  };
  fmt::print("The model repository {}\n\nOn the host\n", plan.fits ? "fits" : "does not fit");
  print("program", plan.program_bytes);
  print("pipelines", plan.pipelines_bytes);
  print("floor", plan.floor_bytes());
  print("limit", plan.limit_bytes);
  const MemoryBar floor{"floor",
                        {{"program", plan.program_bytes}, {"pipelines", plan.pipelines_bytes}},
                        plan.floor_bytes()};
  print_bars({&floor, 1}, plan.limit_bytes);
  if (plan.gpu) {
    fmt::print("\nOn {}, which pipelines can do without\n", plan.gpu->name);
    print("to open it", plan.gpu->opening_bytes);
    print("limit", plan.gpu->limit_bytes);
  }
  fmt::print(
      "\nThe floor is what one full batch needs. More room means more images at once.\n"
      "A language model beside the pipelines has at least {} less of the host's memory.\n",
      format_byte_size(plan.pipelines_bytes));
  std::vector<std::string> versions;
  versions.reserve(plan.versions.size());
  for (const PlannedVersion& version : plan.versions) {
    versions.push_back(fmt::format("{}, version {}: {} alone; {}", version.name, version.number,
                                   format_byte_size(version.floor_bytes),
                                   version.can_use_gpu ? "can use a GPU" : "only on the CPU"));
  }
  print_sentences("Models", versions);
  print_sentences("Assumptions", plan.assumptions);
  print_sentences("Warnings", plan.warnings);
}

// Returns the exit status.
int report(const auto& plan, bool as_json) {
  if (as_json) {
    fmt::print("{}\n", plan_json(plan));
  } else {
    print_table(plan);
  }
  if (plan.fits) return 0;
  std::fflush(stdout);
  log_error("{}", plan.refusal);
  return 1;
}

}  // namespace

int execute(PlanOptions options) {
  RuntimeOptions& runtime = options.model.runtime;
  if (options.gpu_name || options.gpu_count) {
    if (runtime.device == DeviceChoice::kCpu) {
      fail_input("{} and --device cpu for the CPU: give one of them",
                 options.gpu_name ? "--gpu plans for a GPU" : "--gpus plans for GPUs");
    }
    runtime.device = DeviceChoice::kCuda;
  }
  if (!options.repository.folders.empty()) {
    if (options.gpu_count)
      fail_input("--gpus splits a language model, but a repository uses one GPU\n  leave it out");
    return report(plan_repository(runtime, options.repository, options.gpu_name), options.json);
  }
  if (options.gpu_count) {
    return report(
        plan_best_split(runtime, options.model.engine, options.gpu_name, *options.gpu_count),
        options.json);
  }
  return report(plan_model(runtime, options.model.engine, options.gpu_name), options.json);
}

}  // namespace plimsoll
