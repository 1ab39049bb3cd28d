#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <deque>
#include <random>

#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "cli/commands.h"

namespace plimsoll {
namespace {

// Requests that all arrive at once.
struct Workload {
  int prompt_count = 0;
  int input_tokens = 0;
  int output_tokens = 0;
};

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

// Sends greedy requests whose prompts never repeat, so the prefix cache cannot help.
class Client {
 public:
  Client(Engine& engine, uint64_t seed)
      : engine_(engine),
        random_(seed),
        any_token_(0, std::min(engine.tokenizer().size(), engine.vocabulary_size()) - 1) {}

  double seconds_for(const Workload& workload) {
    const double start = seconds_since_boot();
    std::deque<Generation> open;
    for (int sent = 0; sent < workload.prompt_count;) {
      try {
        open.push_back(engine_.submit(make_request(workload)));
        ++sent;
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::kOverloaded || open.empty()) throw;
        finish_oldest(open, workload);
      }
    }
    while (!open.empty()) finish_oldest(open, workload);
    return seconds_since_boot() - start;
  }

 private:
  Request make_request(const Workload& workload) {
    Request request;
    request.prompt.resize(workload.input_tokens);
    for (TokenId& token : request.prompt) token = any_token_(random_);
    request.sampling.temperature = 0;
    request.sampling.max_tokens = workload.output_tokens;
    request.sampling.ignore_eos = true;
    return request;
  }

  static void finish_oldest(std::deque<Generation>& open, const Workload& workload) {
    int64_t tokens = 0;
    for (GenerationOutput output; !output.finished;) {
      output = open.front().wait(1);
      if (output.error) throw Error(*output.error);
      for (const ChoiceOutput& choice : output.choices) tokens += std::ssize(choice.tokens);
    }
    if (tokens != workload.output_tokens) {
      fail(ErrorKind::kInternal, "a request gave {} tokens instead of {}", tokens,
           workload.output_tokens);
    }
    open.pop_front();
  }

  Engine& engine_;
  std::mt19937_64 random_;
  std::uniform_int_distribution<TokenId> any_token_;
};

// The CPU multiplies integer codes by activations of 16 bits, or of 8 for int4, and a register
// holds so many times more of those than of the floats that it is timed with.
int integer_speedup(const Plan& plan) {
  if (plan.host || !plan.quantization || plan.quantization == "fp8") return 1;
  return plan.quantization == "int4" ? 4 : 2;
}

// The longer of two times: that of reading the weights once for each output position, and that of
// the matrix products. Attention is left out, so no engine can reach it.
double limit_seconds(const Workload& workload, const Plan& plan, const HardwareLimits& hardware) {
  const double steps = workload.output_tokens;
  const double rows = workload.input_tokens + steps - 1;
  const double products = workload.prompt_count * (rows * plan.layer_parameters +  //
                                                   steps * plan.head_parameters);
  return std::max(steps * plan.bytes_read_per_step / hardware.read_bytes_per_second,
                  2 * products / (hardware.flops * integer_speedup(plan)));
}

std::vector<Measurement> choose_workloads(const BenchOptions& options, const Plan& plan) {
  constexpr int kStreamInputTokens = 8;  // costs about what one decoded token does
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
  std::vector<Measurement> measurements;
};

void print_json(const Report& report, const Plan& plan) {
  Json json = {{"model", plan.model},
               {"device", plan.device.name},
               {"device_type", plan.host ? "cuda" : "cpu"},
               {"quantization", plan.quantization ? Json(*plan.quantization) : Json()},
               {"read_bytes_per_second", report.hardware.read_bytes_per_second},
               {"flops", report.hardware.flops},
               {"integer_speedup", integer_speedup(plan)},
               {"first_token_seconds", report.first_token_seconds}};
  for (const Measurement& entry : report.measurements) {
    json[entry.name] = {{"num_prompts", entry.workload.prompt_count},
                        {"input_len", entry.workload.input_tokens},
                        {"output_len", entry.workload.output_tokens},
                        {"seconds", entry.seconds},
                        {"tokens_per_second", entry.tokens() / entry.seconds},
                        {"limit_tokens_per_second", entry.tokens() / entry.limit_seconds},
                        {"share_of_limit", entry.limit_seconds / entry.seconds}};
  }
  fmt::print("{}\n", dump_json(json, 2));
}

void print_table(const Report& report, const Plan& plan) {
  fmt::print("{} on {}\nThe device reads {:.1f} GB/s and multiplies at {:.2f} TFLOP/s.\n\n",
             plan.model, plan.device.name, report.hardware.read_bytes_per_second / 1e9,
             report.hardware.flops / 1e12);
  fmt::print("{:<8}{:>8}{:>7}{:>7}{:>12}{:>12}{:>7}\n", "", "prompts", "in", "out", "tokens/s",
             "limit", "share");
  for (const Measurement& entry : report.measurements) {
    fmt::print("{:<8}{:>8}{:>7}{:>7}{:>12.1f}{:>12.1f}{:>6.0f}%\n", entry.name,
               entry.workload.prompt_count, entry.workload.input_tokens,
               entry.workload.output_tokens, entry.tokens() / entry.seconds,
               entry.tokens() / entry.limit_seconds, 100 * entry.limit_seconds / entry.seconds);
  }
  fmt::print("\nPrefill counts input tokens, and the others output tokens.\n");
  if (plan.quantization) fmt::print("The weights are {}.\n", *plan.quantization);
  if (const int speedup = integer_speedup(plan); speedup > 1) {
    fmt::print("The limits take products of integers to be {} times as fast as those of floats.\n",
               speedup);
  }
  fmt::print("From process start to the first token: {:.2f} s\n", report.first_token_seconds);
}

}  // namespace

int execute(BenchOptions options) {
  constexpr int kWarmUpOutputTokens = 16;
  const double start_seconds = process_start_seconds();
  Runtime runtime(options.model.runtime);
  Engine engine(runtime, options.model.engine);
  Client client(engine, options.model.engine.seed);
  Report report{.measurements = choose_workloads(options, engine.plan())};

  client.seconds_for({1, report.measurements[0].workload.input_tokens, 1});
  report.first_token_seconds = seconds_since_boot() - start_seconds;
  log_info("First token after {:.2f} s", report.first_token_seconds);

  report.hardware = engine.measure_hardware();
  for (Measurement& entry : report.measurements) {
    log_info("Measuring {}", entry.name);
    Workload warm_up = entry.workload;
    warm_up.output_tokens = std::min(warm_up.output_tokens, kWarmUpOutputTokens);
    client.seconds_for(warm_up);
    entry.seconds = client.seconds_for(entry.workload);
    entry.limit_seconds = limit_seconds(entry.workload, engine.plan(), report.hardware);
  }
  if (options.json) {
    print_json(report, engine.plan());
  } else {
    print_table(report, engine.plan());
  }
  return 0;
}

}  // namespace plimsoll
