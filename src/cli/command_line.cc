#include "cli/command_line.h"

#include <algorithm>
#include <array>
#include <random>

#include "base/spelling.h"
#include "cli/completion.h"
#include "cli/flags/arguments.h"
#include "cli/flags/flag_group.h"
#include "cli/invocation.h"
#include "cli/model_flags.h"
#include "cli/repository_flags.h"
#include "cli/server_flags.h"

namespace plimsoll {
namespace {

void name_models(ServeOptions& options) {
  Words models = options.further_models;
  models.insert(models.begin(), options.model.engine.model);
  Words& names = options.served_names;
  if (names.empty()) names = models;
  if (models.size() == 1) return;
  if (names.size() != models.size()) {
    fail_input("--served-model-name needs one name for each of the {} models, but has {}",
               models.size(), names.size());
  }
  for (Text name : names) {
    if (name.empty()) fail_input("a MODEL, or its name, is empty");
    if (std::ranges::count(names, name) > 1) {
      fail_input(
          "two models are called '{}'\n  leave one out, or tell them apart with "
          "--served-model-name",
          name);
    }
  }
}

std::optional<Command> parse_serve(Invocation& call) {
  ServeOptions options;
  add_server_flags(call.flags, options, true);
  add_repository_flags(call.flags, options, true);
  constexpr size_t kMostModels = 64;
  const std::optional<Words> further = call.read_with_model(options.model, kMostModels);
  if (!further) return std::nullopt;
  options.further_models = *further;
  name_models(options);
  read_api_key_variable(options.server);
  complete_repository_options(options);
  return options;
}

std::optional<Command> parse_run(Invocation& call) {
  RunOptions options;
  FlagGroup flags(call.flags, "Chat");
  flags.value("system", "TEXT", "The system message", [&](Text text) { options.system = text; });
  flags.each("image", "FILE", "An image for the first message; may be repeated",
             [&](Text text) { options.image_paths.push_back(text); });
  flags.value("temperature", "NUMBER", "0 is greedy (default: the model's own)",
              [&](Text text) { options.temperature = parse_number(text, 0, 100); });
  flags.tokens("max-tokens", "Longest answer (default: to the context's end)", options.max_tokens);
  // Without --seed, asking again should be able to give another answer.
  options.model.engine.seed = std::random_device()();
  const std::optional<Words> prompt = call.read_with_model(options.model, 2);
  if (!prompt) return std::nullopt;
  if (!prompt->empty()) options.prompt = prompt->front();
  return options;
}

std::optional<Command> parse_plan(Invocation& call) {
  PlanOptions options;
  FlagGroup flags(call.flags, "Plan (the flags of `serve` are checked too)");
  flags.text("gpu", "NAME", "Plan for this card, such as H100, which need not be here",
             options.gpu_name);
  constexpr int kMostComparedGpus = 64;
  flags.count("gpus", "Compare the ways to use so many GPUs, and plan the best", options.gpu_count,
              1, kMostComparedGpus);
  flags.toggle("json", "Print JSON", options.json);
  ServeOptions serve;
  add_server_flags(call.flags, serve, false);
  add_repository_flags(call.flags, serve, false);
  if (!call.read_with_model(serve.model, 1)) return std::nullopt;
  complete_repository_options(serve);
  if (serve.has_model() && serve.has_repository()) {
    fail_input(
        "`plimsoll plan` takes MODEL or --model-repository, not both\n"
        "  plan the repository first: it says how much of the limit it takes from a language "
        "model");
  }
  options.model = serve.model;
  options.repository = serve.repository;
  return options;
}

std::optional<Command> parse_bench(Invocation& call) {
  BenchOptions options;
  FlagGroup flags(call.flags, "Workload");
  flags.count("num-prompts", "Prompts in the batch (default: 256 on a GPU, 16 on the CPU)",
              options.prompt_count, 1, kMostSequences);
  flags.tokens("input-len", "Length of each of them (default: 128, 64)", options.input_tokens);
  flags.tokens("output-len", "Length of each answer (default: 128, 32)", options.output_tokens);
  flags.tokens("prefill-len", "Length of the prompts that time prefill (default: 2048, 256)",
               options.prefill_tokens);
  flags.text("workloads", "LIST|-", "Time these instead, such as 1x8/128,3000x128/128",
             options.workloads);
  flags.toggle("json", "Print JSON", options.json);
  if (!call.read_with_model(options.model, 1)) return std::nullopt;
  return options;
}

std::optional<Command> parse_ps(Invocation& call) {
  PsOptions options;
  FlagGroup flags(call.flags, "Listing");
  flags.toggle("json", "Print JSON; with --watch, one line each time", options.json);
  flags.toggle("watch", "Follow it until Ctrl+C, with a bar for each pool of memory",
               options.watches);
  flags.value("interval", "SECONDS", "How often --watch looks (default: 1)",
              [&](Text text) { options.interval_seconds = parse_number(text, 0.1, kMostSeconds); });
  if (!call.read(0)) return std::nullopt;
  if (options.interval_seconds && !options.watches) fail_input("--interval needs --watch");
  return options;
}

std::optional<Command> parse_stop(Invocation& call) {
  StopOptions options;
  FlagGroup flags(call.flags, "Stopping");
  flags.toggle("all", "Stop every server of yours, or every one of MODEL", options.all);
  flags.seconds("timeout", "How long to wait for the process to end", options.timeout_seconds, 0);
  const std::optional<Words> target = call.read(1);
  if (!target) return std::nullopt;
  if (!target->empty()) options.target = target->front();
  return options;
}

std::optional<Command> print_completion_script(Invocation& call) {
  if (const std::optional<Words> shell = call.read(1)) {
    if (shell->empty())
      fail_input("name a shell: bash, zsh or fish\n  see `plimsoll completion --help`");
    fmt::print("{}", completion_script(shell->front()));
  }
  return std::nullopt;
}

constexpr std::array<CommandSyntax, 7> kCommands = {{
    {"serve", "[MODEL...] ", "Serve models over the OpenAI API, or image pipelines as Triton does",
     parse_serve},
    {"run", "MODEL [PROMPT] ", "Chat in the terminal, or answer one prompt", parse_run},
    {"plan", "[MODEL] ", "Say what a model or a repository needs, and whether it fits", parse_plan},
    {"bench", "MODEL ", "Measure a model's speed beside the hardware's limits", parse_bench},
    {"ps", "", "List your engines, and who else holds each GPU", parse_ps},
    {"stop", "[MODEL|PORT] ", "Let a server finish its open requests, then end it", parse_stop},
    {"completion", "bash|zsh|fish", "Print the script that lets a shell complete these commands",
     print_completion_script},
}};

// The last of `words` is the one to complete, and may be empty.
void print_suggestions(std::span<const std::string> words) {
  if (words.empty()) return;
  Suggestions suggestions(words.back());
  for (const CommandSyntax& command : kCommands) {
    if (words.size() == 1) {
      suggestions.offer(command.name, command.summary);
    } else if (command.name == words[0]) {
      Invocation call(command, words.subspan(1, words.size() - 2));
      call.suggestions = &suggestions;
      command.parse(call);
    }
  }
  if (words.size() == 1 && words[0].starts_with('-')) {
    suggestions.offer("--help", "List the commands");
    suggestions.offer("--version", "Print the version");
  }
  fmt::print("{}", suggestions.text());
}

void print_help() {
  std::string rows;
  for (const CommandSyntax& command : kCommands) {
    rows += fmt::format("  {:<12}{}\n", command.name, command.summary);
  }
  fmt::print(
      "Plimsoll runs language models and image pipelines within a memory limit.\n"
      "Usage: plimsoll COMMAND [FLAGS], or plimsoll --version\n\n"
      "Commands:\n{}\n"
      "Examples:\n"
      "  plimsoll run HuggingFaceTB/SmolLM2-135M-Instruct\n"
      "  plimsoll plan Qwen/Qwen2.5-7B-Instruct --gpu H100 --memory-limit 17GiB\n"
      "  plimsoll serve Qwen/Qwen2.5-7B-Instruct --memory-limit 17GiB\n"
      "  plimsoll serve --model-repository models --memory-limit 1GiB\n\n"
      "`plimsoll COMMAND --help` lists a command's flags, with more examples.\n",
      rows);
}

}  // namespace

std::optional<Command> parse_command_line(const std::vector<std::string>& arguments) {
  const std::span<const std::string> words = arguments;
  if (words.empty() || asks_for_help(words.first(1))) {
    print_help();
    return std::nullopt;
  }
  if (words[0] == "--version" || words[0] == "-v") {
    fmt::print("plimsoll " PLIMSOLL_VERSION "\n");
    return std::nullopt;
  }
  if (words[0] == kCompleteCommand) {
    print_suggestions(words.subspan(1));
    return std::nullopt;
  }
  std::vector<std::string_view> names;
  for (const CommandSyntax& command : kCommands) {
    names.push_back(command.name);
    if (command.name != words[0]) continue;
    Invocation call(command, words.subspan(1));
    return command.parse(call);
  }
  const std::optional<std::string_view> meant = near_miss(words[0], names);
  fail_input("'{}' is not a command{}\n  see `plimsoll --help`",
             words[0].substr(0, words[0].find('=')),
             meant ? fmt::format("; did you mean {}?", *meant) : "");
}

}  // namespace plimsoll
