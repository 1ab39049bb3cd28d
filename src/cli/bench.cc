#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <iostream>

#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/workload_client.h"
#include "models/model.h"

namespace plimsoll {
namespace {

constexpr int kStreamInputTokens = 8;  // costs about what one decoded token does
constexpr int kWarmUpOutputTokens = 16;

struct Measurement {
  const char* name = "";
  Workload workload;
  bool counts_input = false;  // prefill is rated by the tokens that go in
  double seconds = 0;
  double limit_seconds = 0;

  double tokens() const {
    return 1.0 * workload.prompt_count *
           (counts_input ? workload.input_tokens : workload.output_tokens);
  }
};

double seconds_since_boot() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

// On the clock of seconds_since_boot(). Where the kernel does not tell, it is now.
double process_start_seconds() {
  constexpr int kFieldsFromNameToStartTime = 20;
  const double now = seconds_since_boot();
  const std::string stat = try_read_file("/proc/self/stat").value_or("");
  size_t position = stat.rfind(')');
  for (int field = 0; field < kFieldsFromNameToStartTime && position != stat.npos; ++field) {
    position = stat.find(' ', position + 1);
  }
  if (position == stat.npos) return now;
  const double start = std::atof(&stat[position]) / static_cast<double>(sysconf(_SC_CLK_TCK));
  return start > 0 && start <= now ? start : now;
}

std::vector<Measurement> choose_workloads(const BenchOptions& options, const Plan& plan) {
  const bool on_gpu = plan.host.has_value();
  const int output = options.output_tokens.value_or(on_gpu ? 128 : 32);
  const int input = options.input_tokens.value_or(on_gpu ? 128 : 64);
  const int prefill =
      options.prefill_tokens.value_or(std::min(on_gpu ? 2048 : 256, plan.max_model_len - 1));
  const int longest = std::max(input + output, prefill + 1);
  if (longest > plan.max_model_len) {
    fail_input(
        "the workload needs a context of {} tokens, and the plan has {}: lower "
        "--input-len, --output-len or --prefill-len",
        longest, plan.max_model_len);
  }
  return {{"decode", {1, std::min(input, kStreamInputTokens), output}},
          {"prefill", {on_gpu ? 8 : 2, prefill, 1}, true},
          {"batch", {options.prompt_count.value_or(on_gpu ? 256 : 16), input, output}}};
}

struct Report {
  double first_token_seconds = 0;
  HardwareLimits hardware;
};

Json json_of_start(const Report& report, const Plan& plan) {
  return {{"model", plan.model},
          {"device", plan.device.name},
          {"device_type", plan.host ? "cuda" : "cpu"},
          {"quantization", plan.quantization ? Json(*plan.quantization) : Json()},
          {"integer_speedup", integer_speedup(plan)},
          {"first_token_seconds", report.first_token_seconds}};
}

Json json_of(const HardwareLimits& hardware) {
  return {{"read_bytes_per_second", hardware.read_bytes_per_second}, {"flops", hardware.flops}};
}

Json json_of(const Measurement& entry) {
  return {{"num_prompts", entry.workload.prompt_count},
          {"input_len", entry.workload.input_tokens},
          {"output_len", entry.workload.output_tokens},
          {"seconds", entry.seconds},
          {"tokens_per_second", entry.tokens() / entry.seconds},
          {"limit_tokens_per_second", entry.tokens() / entry.limit_seconds},
          {"share_of_limit", entry.limit_seconds / entry.seconds}};
}

void print_heading(const Report& report, const Plan& plan) {
  fmt::print("{} on {}\nThe device reads {:.1f} GB/s and multiplies at {:.2f} TFLOP/s.\n\n",
             plan.model, plan.device.name, report.hardware.read_bytes_per_second / 1e9,
             report.hardware.flops / 1e12);
  fmt::print("{:<8}{:>8}{:>7}{:>7}{:>12}{:>12}{:>7}\n", "", "prompts", "in", "out", "tokens/s",
             "limit", "share");
}

void print_row(const Measurement& entry) {
  fmt::print("{:<8}{:>8}{:>7}{:>7}{:>12.1f}{:>12.1f}{:>6.0f}%\n", entry.name,
             entry.workload.prompt_count, entry.workload.input_tokens, entry.workload.output_tokens,
             entry.tokens() / entry.seconds, entry.tokens() / entry.limit_seconds,
             100 * entry.limit_seconds / entry.seconds);
}

void print_notes(const Report& report, const Plan& plan) {
  fmt::print("\nPrefill counts input tokens, and the others output tokens.\n");
  if (plan.quantization) fmt::print("The weights are {}.\n", *plan.quantization);
  if (const int speedup = integer_speedup(plan); speedup > 1) {
    fmt::print("The limits take products of integers to be {} times as fast as those of floats.\n",
               speedup);
  }
  fmt::print("From process start to the first token: {:.2f} s\n", report.first_token_seconds);
}

class Bench {
 public:
  explicit Bench(const BenchOptions& options)
      : options_(options),
        runtime_(options.model.runtime),
        engine_(runtime_, options.model.engine),
        client_(engine_, options.model.engine.seed) {}

  void run_usual_workloads() {
    std::vector<Measurement> measurements = choose_workloads(options_, plan());
    time_first_token(measurements[0].workload.input_tokens);
    report_.hardware = engine_.measure_hardware();
    for (Measurement& entry : measurements) {
      log_info("Measuring {}", entry.name);
      Workload warm_up = entry.workload;
      warm_up.output_tokens = std::min(warm_up.output_tokens, kWarmUpOutputTokens);
      client_.seconds_for(warm_up);
      entry.seconds = client_.seconds_for(entry.workload);
      entry.limit_seconds =
          limit_seconds(work_on_weights(entry.workload, plan()), plan(), report_.hardware);
    }
    if (options_.json) {
      Json json = json_of_start(report_, plan());
      json.update(json_of(report_.hardware));
      for (const Measurement& entry : measurements) json[entry.name] = json_of(entry);
      fmt::print("{}\n", dump_json(json, 2));
      return;
    }
    print_heading(report_, plan());
    for (const Measurement& entry : measurements) print_row(entry);
    print_notes(report_, plan());
  }

  // Each result is printed at once, so that a later failure loses none.
  void run_listed_workloads(const std::vector<Workload>& workloads) {
    time_first_token(kStreamInputTokens);
    if (options_.json) print_line(json_of_start(report_, plan()));
    report_.hardware = engine_.measure_hardware();
    const EngineOptions& engine = options_.model.engine;
    caches_ = make_model(ModelSource::open(engine.model, engine.source)->config())->spec().caches;
    client_.seconds_for({1, kStreamInputTokens, kWarmUpOutputTokens});
    wait_until_idle();
    print_listed_heading();
    for (const Workload& workload : workloads) measure_from_idle(workload);
    for (std::string line; workloads.empty() && std::getline(std::cin, line);) {
      for (const Workload& workload : parse_workloads(line)) measure_from_idle(workload);
    }
    if (!options_.json) print_notes(report_, plan());
  }

 private:
  const Plan& plan() const { return engine_.plan(); }

  void time_first_token(int input_tokens) {
    client_.seconds_for({1, input_tokens, 1});
    report_.first_token_seconds = seconds_since_boot() - start_seconds_;
    log_info("First token after {:.2f} s", report_.first_token_seconds);
  }

  static void print_line(const Json& json) {
    fmt::print("{}\n", dump_json(json));
    std::fflush(stdout);
  }

  void print_listed_heading() const {
    options_.json ? print_line(json_of(report_.hardware)) : print_heading(report_, plan());
  }

  // The loop rests between two commands, and with an --idle-release of 0 gives everything back.
  void wait_until_idle() {
    engine_.reset_prefix_cache().get();
    engine_.reset_prefix_cache().get();
  }

  int64_t cache_bytes() const {
    return runtime_.device_ledger().report().account_bytes[static_cast<size_t>(Account::kKvCache)];
  }

  void measure_from_idle(const Workload& workload) {
    const int64_t cache_bytes_at_start = cache_bytes();
    const EngineStats before = engine_.stats();
    const Work work = whole_work(workload, plan(), caches_);
    const bool is_prefill = workload.output_tokens == 1;
    const char* const decoding_name = workload.prompt_count == 1 ? "decode" : "batch";
    const Measurement entry{is_prefill ? "prefill" : decoding_name, workload, is_prefill,
                            client_.seconds_for(workload),
                            limit_seconds(work, plan(), report_.hardware)};
    wait_until_idle();
    if (!options_.json) {
      print_row(entry);
      std::fflush(stdout);
      return;
    }
    const EngineStats after = engine_.stats();
    Json json = json_of(entry);
    json["work_flops"] = work.weight_flops + work.attention_flops;
    json["work_read_bytes"] = work.read_bytes;
    json["steps"] = after.steps - before.steps;
    json["preemptions"] = after.preemptions - before.preemptions;
    json["cache_bytes_at_start"] = cache_bytes_at_start;
    print_line(json);
  }

  const BenchOptions& options_;
  const double start_seconds_ = process_start_seconds();
  Runtime runtime_;
  Engine engine_;
  WorkloadClient client_;
  Report report_;
  std::vector<LayerCache> caches_;
};

}  // namespace

int execute(BenchOptions options) {
  if (!options.workloads) {
    Bench(options).run_usual_workloads();
    return 0;
  }
  if (options.prompt_count || options.input_tokens || options.output_tokens ||
      options.prefill_tokens) {
    fail_input(
        "--workloads gives every size itself: drop --num-prompts, --input-len, --output-len and "
        "--prefill-len");
  }
  std::vector<Workload> workloads;
  if (options.workloads != "-") workloads = parse_workloads(*options.workloads);
  options.model.engine.idle_release_seconds = 0;
  Bench(options).run_listed_workloads(workloads);
  return 0;
}

}  // namespace plimsoll
