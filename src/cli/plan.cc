#include <cstdio>

#include "base/byte_size.h"
#include "base/log.h"
#include "cli/commands.h"
#include "engine/reports.h"
#include "server/repository/repository_plan.h"

namespace plimsoll {
namespace {

void print_row(std::string_view name, std::string_view floor, std::string_view peak) {
  fmt::print("  {:<16}{:>12}{:>12}\n", name, floor, peak);
}

void print_pool(const PoolPlan& pool) {
  fmt::print("\nOn {}\n", pool.name);
  print_row("", "floor", "peak");
  for (const PlanLine& line : pool.lines) {
    print_row(account_name(line.account), format_byte_size(line.floor_bytes),
              format_byte_size(line.peak_bytes));
  }
  print_row("needed", format_byte_size(pool.floor_bytes), format_byte_size(pool.peak_bytes));
  print_row("limit", format_byte_size(pool.limit_bytes), format_byte_size(pool.limit_bytes));
}

void print_sentences(std::string_view heading, const std::vector<std::string>& sentences) {
  if (!sentences.empty()) fmt::print("\n{}\n", heading);
  for (const std::string& sentence : sentences) fmt::print("  - {}\n", sentence);
}

void print_alternatives(const Plan& plan) {
  const auto print = [](std::string_view mark, auto... cells) {
    fmt::print(fmt::runtime("{:<2}{:<20}{:<10}{:>9}{:>14}{:>12}{:>12}{:>16}\n"), mark, cells...);
  };
  const auto size_or_dash = [](int64_t bytes) { return bytes > 0 ? format_byte_size(bytes) : "-"; };
  fmt::print("\nAlternatives, from --quantization and --kv-cache-dtype{}\n",
             plan.fits ? " (* is this plan)" : "");
  print("", "weights", "KV cache", "context", "at once", "floor", "weights",
        plan.host ? "layers on host" : "");
  for (const PlanSummary& other : plan.alternatives) {
    print(plan.fits_with_formats_of(other) ? "*" : "", other.quantization.value_or("bfloat16"),
          other.kv_cache_dtype, other.max_model_len,
          other.fits ? std::to_string(other.concurrent_longest_requests) : "does not fit",
          format_byte_size(other.floor_bytes), format_byte_size(other.weights_bytes),
          plan.host ? size_or_dash(other.host_layer_bytes) : "");
  }
}

void print_table(const Plan& plan) {
  fmt::print("{} ({}) {}\n", plan.model, plan.architecture, plan.fits ? "fits" : "does not fit");
  print_pool(plan.device);
  if (plan.host) print_pool(*plan.host);
  fmt::print(
      "\nThe floor is what one longest request needs. The peak is the most that any traffic "
      "takes.\n\n");
  fmt::print("  Weights     {}\n", plan.quantization.value_or("bfloat16"));
  fmt::print("  Activations {}\n", plan.activation_dtype);
  fmt::print("  Context     {} tokens, at {} a token in {}\n", plan.max_model_len,
             format_byte_size(plan.kv_bytes_per_token), plan.kv_cache_dtype);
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
  if (options.gpu_name) {
    if (runtime.device == DeviceChoice::kCpu) {
      fail_input("--gpu plans for a GPU and --device cpu for the CPU: give one of them");
    }
    runtime.device = DeviceChoice::kCuda;
  }
  if (!options.repository.folders.empty()) {
    return report(plan_repository(runtime, options.repository, options.gpu_name), options.json);
  }
  return report(plan_model(runtime, options.model.engine, options.gpu_name), options.json);
}

}  // namespace plimsoll
