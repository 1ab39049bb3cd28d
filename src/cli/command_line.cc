#include "cli/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <functional>
#include <random>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/log.h"
#include "cli/flag_values.h"

namespace plimsoll {
namespace {

constexpr int kMostTokens = 1 << 26;
constexpr int kMostSequences = 1 << 20;
constexpr int64_t kLargestLimitBytes = 1024 * 1024 * kGiB;
constexpr double kMostSeconds = 1e8;

using Text = const std::string&;

// Adds flags to a command, under one heading of its help.
class Flags {
 public:
  Flags(CLI::App& command, std::string heading) : command_(command), heading_(std::move(heading)) {}

  void value(Text name, Text kind, Text help, std::function<void(Text)> read) {
    const auto read_last = [name, read = std::move(read)](const CLI::results_t& values) {
      try {
        read(values.back());
      } catch (const Error& error) {
        fail_input("{}: {}", name.substr(name.rfind(',') + 1), error.what());
      }
      return true;
    };
    command_.add_option(name, read_last, help)->type_name(kind)->take_last()->group(heading_);
  }

  void toggle(Text name, Text help, bool& target, bool setting = true) {
    command_.add_flag_callback(
                name, [&target, setting] { target = setting; }, help)
        ->group(heading_);
  }

  template <typename Target>
  void text(Text name, Text kind, Text help, Target& target) {
    value(name, kind, help, [&target](Text text) {
      if (text.empty()) fail_input("the value is empty");
      target = text;
    });
  }

  template <typename Target>
  void count(Text name, Text help, Target& target, int lowest, int highest) {
    value(name, "N", help,
          [=, &target](Text text) { target = parse_count(text, lowest, highest); });
  }

  void tokens(Text name, Text help, std::optional<int>& target) {
    value(name, "TOKENS", help,
          [&target](Text text) { target = parse_token_count(text, 1, kMostTokens); });
  }

  template <typename Target>
  void size(Text name, Text help, Target& target, int64_t lowest_bytes, int64_t highest_bytes) {
    value(name, "SIZE", help,
          [=, &target](Text text) { target = parse_size(text, lowest_bytes, highest_bytes); });
  }

  void seconds(Text name, Text help, double& target, double lowest) {
    value(name, "SECONDS", fmt::format("{} (default: {})", help, target),
          [=, &target](Text text) { target = parse_number(text, lowest, kMostSeconds); });
  }

 private:
  CLI::App& command_;
  std::string heading_;
};

DeviceChoice parse_device(Text text) {
  if (text == "auto") return DeviceChoice::kAuto;
  if (text == "cpu") return DeviceChoice::kCpu;
  if (text == "cuda") return DeviceChoice::kCuda;
  fail_input("'{}' is not auto, cpu or cuda (CUDA_VISIBLE_DEVICES chooses among GPUs)", text);
}

void add_memory_flags(CLI::App& command, RuntimeOptions& runtime, EngineOptions& engine) {
  Flags flags(command, "Device and memory");
  flags.value("--device", "auto|cpu|cuda", "Where to compute (default: a GPU if there is one)",
              [&](Text text) { runtime.device = parse_device(text); });
  flags.size("--memory-limit", "Most memory on that device, such as 17GiB (default: what is free)",
             runtime.memory_limit_bytes, kMiB, kLargestLimitBytes);
  flags.size("--host-memory-limit", "Most resident memory beside a GPU (default: what is free)",
             runtime.host_memory_limit_bytes, kMiB, kLargestLimitBytes);
  flags.value("--gpu-memory-utilization", "SHARE", "A limit as a share of the GPU's total memory",
              [&](Text text) { runtime.gpu_memory_utilization = parse_number(text, 0.001, 1); });
  flags.count("--threads", "Threads that compute on the CPU (default: the usable cores)",
              runtime.cpu_threads, 1, 1024);
  flags.toggle("--reserve", "Take the planned peak at the start, and keep it", engine.reserve);
  flags.seconds("--idle-release", "Give caches and scratch back after this long without work",
                engine.idle_release_seconds, 0);
  flags.value("--sleep-after", "SECONDS",
              "Give everything back after this long without work (default: never)",
              [&](Text text) { engine.sleep_after_seconds = parse_number(text, 0, kMostSeconds); });
  flags.seconds("--memory-wait", "How long to wait for memory that another process holds",
                engine.memory_wait_seconds, 0);
}

void add_fit_flags(CLI::App& command, FitOptions& fit) {
  Flags flags(command, "Fitting");
  flags.value("--fit", "auto|off", "Adapt a model that is too large, or refuse it (default: auto)",
              [&](Text text) {
                if (text != "auto" && text != "off") fail_input("'{}' is not auto or off", text);
                fit.adapt = text == "auto";
              });
  flags.value("--max-model-len", "TOKENS", "Longest prompt plus answer, such as 8K (default: auto)",
              [&](Text text) {
                if (text == "auto" || text == "-1") return;
                fit.max_model_len = parse_token_count(text, 2, kMostTokens);
              });
  flags.tokens("--max-num-batched-tokens", "Most tokens in one step", fit.max_num_batched_tokens);
  flags.count("--max-num-seqs", "Most sequences in one step", fit.max_num_seqs, 1, kMostSequences);
  flags.size("--kv-slab-size", "The KV cache grows and shrinks in pieces of this size",
             fit.kv_slab_bytes, 64 * kKiB, 16 * kGiB);
  flags.toggle("--enforce-eager", "Use no CUDA graphs", fit.enforce_eager);
}

void add_engine_flags(CLI::App& command, EngineOptions& engine) {
  Flags flags(command, "Model and engine");
  flags.text("--revision", "NAME", "A branch, tag or commit on the hub (default: main)",
             engine.source.revision);
  flags.text("--download-dir", "FOLDER", "Use this in place of the standard hub cache",
             engine.source.download_dir);
  flags.value("--chat-template", "FILE|TEXT", "A Jinja template that replaces the model's",
              [&](Text text) { engine.chat_template = parse_chat_template(text); });
  flags.toggle("--trust-special-tokens", "Obey special tokens that are typed inside messages",
               engine.trust_special_tokens);
  flags.value("--dtype", "NAME", "Accepted, but activations are always bfloat16", [](Text text) {
    if (text == "auto" || text == "bfloat16") return;
    log_warning("--dtype {} has no effect: Plimsoll computes in bfloat16, with float32 sums", text);
  });
  flags.toggle("--enable-prefix-caching", "Share the KV cache of equal prefixes (the default)",
               engine.enable_prefix_caching);
  flags.toggle("--no-enable-prefix-caching", "Do not share it", engine.enable_prefix_caching,
               false);
  flags.count("--max-num-queued-reqs",
              fmt::format("Most sequences waiting or running; more get 429 (default: {})",
                          engine.max_queued_sequences),
              engine.max_queued_sequences, 1, kMostSequences);
  flags.seconds("--stall-timeout", "A step that takes longer makes /health fail",
                engine.stall_seconds, 0.001);
  flags.value("--seed", "N", "Seeds the requests that bring no seed",
              [&](Text text) { engine.seed = parse_seed(text); });
}

void refuse_missing_features(CLI::App& command) {
  Flags hidden(command, "");
  const auto refuse = [&](Text name, const char* instead) {
    hidden.value(name, "", "",
                 [=](Text) { fail_input("this version does not have it: {}", instead); });
  };
  refuse("-q,--quantization", "weights stay at 16 bits, and `plimsoll plan` shows what they need");
}

void add_model_flags(CLI::App& command, ModelOptions& options) {
  add_memory_flags(command, options.runtime, options.engine);
  add_fit_flags(command, options.engine.fit);
  add_engine_flags(command, options.engine);
  refuse_missing_features(command);
}

constexpr const char* kModelHelp = "A hub id, such as Qwen/Qwen3-0.6B, or a folder";

CLI::App& add_serve(CLI::App& app, ServeOptions& options) {
  CLI::App& command = *app.add_subcommand("serve", "Serve a model over the OpenAI API");
  const auto take_model = [&](const std::vector<std::string>& models) {
    if (models.size() > 1) {
      fail_input(
          "this version does not serve several models at once ('{}', '{}'): start one "
          "server for each, with its own --port and --memory-limit",
          models[0], models[1]);
    }
    options.model.engine.model = models[0];
  };
  command.add_option_function<std::vector<std::string>>("MODEL", take_model, kModelHelp)
      ->type_name("")
      ->required();
  ServerOptions& server = options.server;
  Flags flags(command, "Server");
  flags.text("--host", "ADDRESS", fmt::format("Where to listen (default: {})", server.host),
             server.host);
  flags.count("--port", fmt::format("0 takes any free port (default: {})", server.port),
              server.port, 0, 65535);
  command.add_option("--served-model-name", options.served_names, "What clients call the model")
      ->type_name("NAME")
      ->group("Server");
  flags.size("--max-body-size",
             fmt::format("Largest request (default: {})", format_byte_size(server.max_body_bytes)),
             server.max_body_bytes, kKiB, kGiB);
  flags.seconds("--shutdown-timeout", "How long open requests may go on once it is told to stop",
                options.shutdown_timeout_seconds, 0);
  add_model_flags(command, options.model);
  return command;
}

CLI::App& add_model_command(CLI::App& app, Text name, Text help, ModelOptions& options) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.add_option("MODEL", options.engine.model, kModelHelp)->type_name("")->required();
  return command;
}

CLI::App& add_run(CLI::App& app, RunOptions& options) {
  CLI::App& command = add_model_command(app, "run", "Chat in the terminal", options.model);
  command
      .add_option_function<std::string>(
          "PROMPT", [&](Text text) { options.prompt = text; }, "Answer this, then exit")
      ->type_name("");
  Flags flags(command, "Chat");
  flags.value("--system", "TEXT", "The system message", [&](Text text) { options.system = text; });
  flags.value("--temperature", "NUMBER", "0 is greedy (default: the model's own)",
              [&](Text text) { options.temperature = parse_number(text, 0, 100); });
  flags.tokens("--max-tokens", "Longest answer (default: to the context's end)",
               options.max_tokens);
  // Without --seed, asking again should be able to give another answer.
  options.model.engine.seed = std::random_device()();
  add_model_flags(command, options.model);
  return command;
}

CLI::App& add_plan(CLI::App& app, PlanOptions& options) {
  CLI::App& command = add_model_command(
      app, "plan", "Say what a model needs and whether it fits, without its weights",
      options.model);
  Flags flags(command, "Plan");
  flags.text("--gpu", "NAME", "Plan for this card, such as H100, which need not be here",
             options.gpu_name);
  flags.toggle("--json", "Print JSON", options.json);
  add_model_flags(command, options.model);
  return command;
}

CLI::App& add_bench(CLI::App& app, BenchOptions& options) {
  CLI::App& command = add_model_command(
      app, "bench", "Measure a model's speed beside the hardware's limits", options.model);
  Flags flags(command, "Workload");
  flags.count("--num-prompts", "Prompts in the batch (default: 256 on a GPU, 16 on the CPU)",
              options.prompt_count, 1, kMostSequences);
  flags.tokens("--input-len", "Length of each of them (default: 128, 64)", options.input_tokens);
  flags.tokens("--output-len", "Length of each answer (default: 128, 32)", options.output_tokens);
  flags.tokens("--prefill-len", "Length of the prompts that time prefill (default: 2048, 256)",
               options.prefill_tokens);
  flags.toggle("--json", "Print JSON", options.json);
  add_model_flags(command, options.model);
  return command;
}

CLI::App& add_ps(CLI::App& app, PsOptions& options) {
  CLI::App& command = *app.add_subcommand("ps", "List your engines, and who else holds each GPU");
  Flags(command, "Listing").toggle("--json", "Print JSON", options.json);
  return command;
}

CLI::App& add_stop(CLI::App& app, StopOptions& options) {
  CLI::App& command =
      *app.add_subcommand("stop", "Let a server finish its open requests, then end it");
  command
      .add_option_function<std::string>(
          "MODEL|PORT", [&](Text text) { options.target = text; },
          "Which server (default: your only one)")
      ->type_name("");
  Flags flags(command, "Stopping");
  flags.toggle("--all", "Stop every server of yours, or every one of MODEL", options.all);
  flags.seconds("--timeout", "How long to wait for the process to end", options.timeout_seconds, 0);
  return command;
}

// --max_model_len means --max-model-len, as in vLLM.
void spell_flags_with_dashes(std::vector<std::string>& arguments) {
  for (std::string& argument : arguments) {
    if (argument == "--") return;
    if (!argument.starts_with("--")) continue;
    const auto name_end = std::find(argument.begin(), argument.end(), '=');
    std::replace(argument.begin(), name_end, '_', '-');
  }
}

}  // namespace

std::optional<Command> parse_command_line(std::vector<std::string> arguments) {
  CLI::App app("Plimsoll runs language models within a memory limit.", "plimsoll");
  app.get_formatter()->column_width(36);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.require_subcommand(0, 1);
  app.set_version_flag("--version", "plimsoll " PLIMSOLL_VERSION);

  ServeOptions serve;
  RunOptions run;
  PlanOptions plan;
  BenchOptions bench;
  PsOptions ps;
  StopOptions stop;
  const CLI::App& serve_command = add_serve(app, serve);
  const CLI::App& run_command = add_run(app, run);
  const CLI::App& plan_command = add_plan(app, plan);
  const CLI::App& bench_command = add_bench(app, bench);
  const CLI::App& ps_command = add_ps(app, ps);
  const CLI::App& stop_command = add_stop(app, stop);
  app.footer(
      "Examples:\n"
      "  plimsoll run HuggingFaceTB/SmolLM2-135M-Instruct\n"
      "  plimsoll plan Qwen/Qwen2.5-7B-Instruct --gpu H100 --memory-limit 17GiB\n"
      "  plimsoll serve Qwen/Qwen2.5-7B-Instruct --memory-limit 17GiB\n\n"
      "`plimsoll COMMAND --help` lists a command's flags.");

  spell_flags_with_dashes(arguments);
  std::reverse(arguments.begin(), arguments.end());  // CLI11 reads from the back
  try {
    app.parse(arguments);
  } catch (const CLI::Success& help_or_version) {
    app.exit(help_or_version);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    fail_input("{}\n  see `plimsoll {}--help`", error.what(),
               chosen.empty() ? "" : chosen[0]->get_name() + " ");
  }

  if (serve_command.parsed()) return serve;
  if (run_command.parsed()) return run;
  if (plan_command.parsed()) return plan;
  if (bench_command.parsed()) return bench;
  if (ps_command.parsed()) return ps;
  if (stop_command.parsed()) return stop;
  fmt::print("{}", app.help());
  return std::nullopt;
}

}  // namespace plimsoll
