#include "cli/command_line.h"

#include <algorithm>
#include <array>
#include <random>

#include "base/log.h"
#include "base/spelling.h"
#include "cli/completion.h"
#include "cli/flags/arguments.h"
#include "cli/flags/config_file.h"
#include "cli/flags/flag_group.h"
#include "cli/help_examples.h"
#include "cli/model_flags.h"
#include "cli/repository_flags.h"
#include "cli/server_flags.h"
#include "engine/vllm/environment.h"

namespace plimsoll {
namespace {

class Invocation;

struct CommandSyntax {
  std::string_view name;
  std::string_view positionals;
  std::string_view summary;
  std::optional<Command> (*parse)(Invocation&);
};

// One command with the words that follow it. Its readers return nothing once they have printed the
// help, or made their suggestions.
class Invocation {
 public:
  Invocation(const CommandSyntax& syntax, std::span<const std::string> words)
      : flags(std::string(syntax.name)), syntax_(syntax), words_(words) {}

  std::optional<Words> read(size_t most_positionals) {
    if (help_if_asked("")) return std::nullopt;
    const Arguments arguments = read_arguments(words_, flags);
    check_count(arguments.positionals, most_positionals);
    arguments.settings.apply();
    return arguments.positionals;
  }

  // Returns the positionals after MODEL.
  std::optional<Words> read_with_model(ModelOptions& options, size_t most_positionals) {
    add_model_flags(flags, options);
    FlagGroup sources(flags, "Other ways to say it");
    sources.value("model", "MODEL", "In place of the first argument", {});
    sources.value("config", "FILE", "A YAML file of flags, which the command line overrides", {});
    const bool is_serve = syntax_.name == "serve";
    const bool takes_repository = flags.find("model-repository") != nullptr;
    if (help_if_asked(fmt::format("{}{}", kModelNotes, takes_repository ? kRepositoryNotes : "")))
      return std::nullopt;

    auto [positionals, settings] = read_with_config_file();
    if (!positionals.empty() && positionals[0].empty()) fail_input("MODEL is empty");
    if (takes_repository) check_flags_are_of_use(settings, !positionals.empty(), syntax_.name);
    if (positionals.empty() && takes_repository) {
      settings.apply();
      return Words();
    }
    if (positionals.empty()) {
      fail_input(
          "MODEL is required: a hub id or a path, before any flag that takes several values\n"
          "  see `plimsoll {} --help`",
          syntax_.name);
    }
    if (is_serve) check_none_is_a_switchs_value(positionals);
    check_count(positionals, most_positionals);
    options.engine.model = positionals[0];
    settings.apply();
    for (Text notice : judge_vllm_environment(options.engine.model)) log_warning("{}", notice);
    return Words(positionals.begin() + 1, positionals.end());
  }

  FlagSet flags;
  Suggestions* suggestions = nullptr;  // if set, the next word is to be completed, and nothing run

 private:
  static constexpr std::string_view kModelNotes =
      "\nMODEL is a hub id, such as Qwen/Qwen3-0.6B, a folder, a GGUF file, or ollama:NAME:TAG.\n"
      "Each switch has a --no- form.\n"
      "vLLM's other flags get a notice that they have no effect, or are refused: see "
      "docs/vllm.md.\n";
  static constexpr std::string_view kRepositoryNotes =
      "So are those of tritonserver. MODEL may be left out with --model-repository.\n";

  // MODEL, however it was given, is the first positional.
  Arguments read_with_config_file() {
    Arguments arguments = read_arguments(words_, flags);
    const Words paths = arguments.settings.take("config");
    const auto entries = paths.empty() ? std::vector<YamlEntry>() : read_yaml_file(paths[0]);
    if (has_repository_flag(arguments.settings) || has_key(entries, "model-repository") ||
        has_key(entries, "model-store")) {
      flags.expect_repository();
      arguments = read_arguments(words_, flags);
      arguments.settings.take("config");
    }
    auto& [positionals, settings] = arguments;
    for (Text model : settings.take("model")) positionals.insert(positionals.begin(), model);
    for (Text path : paths) settings.add_defaults(read_config_file(path, entries, flags));
    const Words model_in_file = settings.take("model");
    if (positionals.empty()) positionals = model_in_file;
    return arguments;
  }

  bool help_if_asked(std::string_view notes) const {
    if (suggestions != nullptr) {
      suggestions->offer_for_command(flags, words_);
      return true;
    }
    if (!asks_for_help(words_)) return false;
    fmt::print("{}\nUsage: plimsoll {} {}{}\n{}{}{}", syntax_.summary, syntax_.name,
               syntax_.positionals, flags.all().empty() ? "" : "[FLAGS]", flags.help(), notes,
               examples_of(syntax_.name));
    return true;
  }

  void check_count(const Words& positionals, size_t most) const {
    if (positionals.size() <= most) return;
    fail_input("'{}' was not expected\n  see `plimsoll {} --help`", positionals[most],
               syntax_.name);
  }

  static void check_none_is_a_switchs_value(const Words& models) {
    for (Text word : std::span(models).subspan(1)) {
      if (is_switch_word(word)) {
        fail_input("'{}' was not expected: a switch is written --NAME or --no-NAME", word);
      }
    }
  }

  const CommandSyntax& syntax_;
  std::span<const std::string> words_;
};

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
