#include <cstdio>

#include "base/byte_size.h"
#include "base/json.h"
#include "base/log.h"
#include "cli/commands.h"

namespace plimsoll {
namespace {

Json to_json(const PoolPlan& pool) {
  Json accounts = Json::object();
  for (const PlanLine& line : pool.lines) {
    accounts[std::string(account_name(line.account))] = {{"floor_bytes", line.floor_bytes},
                                                         {"peak_bytes", line.peak_bytes}};
  }
  return {{"name", pool.name},
          {"limit_bytes", pool.limit_bytes},
          {"floor_bytes", pool.floor_bytes},
          {"peak_bytes", pool.peak_bytes},
          {"accounts", accounts}};
}

Json to_json(const Plan& plan) {
  return {{"model", plan.model},
          {"architecture", plan.architecture},
          {"fits", plan.fits},
          {"refusal", plan.fits ? Json() : Json(plan.refusal)},
          {"limit_bytes", plan.device.limit_bytes},
          {"weights_bytes", plan.weights_bytes},
          {"kv_bytes_per_token", plan.kv_bytes_per_token},
          {"floor_bytes", plan.device.floor_bytes},
          {"peak_bytes", plan.device.peak_bytes},
          {"max_model_len", plan.max_model_len},
          {"quantization", plan.quantization ? Json(*plan.quantization) : Json()},
          {"max_num_batched_tokens", plan.max_num_batched_tokens},
          {"max_num_seqs", plan.max_num_seqs},
          {"kv_capacity_tokens", plan.kv_capacity_tokens},
          {"concurrent_longest_requests", plan.concurrent_longest_requests},
          {"bytes_read_per_step", plan.bytes_read_per_step},
          {"layer_parameters", plan.layer_parameters},
          {"head_parameters", plan.head_parameters},
          {"device", to_json(plan.device)},
          {"host", plan.host ? to_json(*plan.host) : Json()},
          {"decisions", plan.decisions},
          {"assumptions", plan.assumptions},
          {"warnings", plan.warnings}};
}

void print_row(std::string_view name, std::string_view floor, std::string_view peak) {
  fmt::print("  {:<12}{:>12}{:>12}\n", name, floor, peak);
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

void print_table(const Plan& plan) {
  fmt::print("{} ({}) {}\n", plan.model, plan.architecture, plan.fits ? "fits" : "does not fit");
  print_pool(plan.device);
  if (plan.host) print_pool(*plan.host);
  fmt::print(
      "\nThe floor is what one longest request needs. The peak is the most that any traffic "
      "takes.\n\n");
  fmt::print("  Weights     {}\n", plan.quantization.value_or("bfloat16"));
  fmt::print("  Context     {} tokens, at {} a token\n", plan.max_model_len,
             format_byte_size(plan.kv_bytes_per_token));
  if (plan.fits) {
    fmt::print("  KV cache    up to {} tokens; longest requests at once: {}\n",
               plan.kv_capacity_tokens, plan.concurrent_longest_requests);
    fmt::print("  One step    up to {} tokens of {} sequences\n", plan.max_num_batched_tokens,
               plan.max_num_seqs);
  }
  print_sentences("Decisions", plan.decisions);
  print_sentences("Assumptions", plan.assumptions);
  print_sentences("Warnings", plan.warnings);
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
  const Plan plan = plan_model(runtime, options.model.engine, options.gpu_name);
  if (options.json) {
    fmt::print("{}\n", dump_json(to_json(plan), 2));
  } else {
    print_table(plan);
  }
  if (plan.fits) return 0;
  std::fflush(stdout);
  log_error("{}", plan.refusal);
  return 1;
}

}  // namespace plimsoll
