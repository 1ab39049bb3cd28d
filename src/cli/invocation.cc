#include "cli/invocation.h"

#include "base/log.h"
#include "cli/flags/config_file.h"
#include "cli/help_examples.h"
#include "cli/model_flags.h"
#include "cli/repository_flags.h"
#include "engine/vllm/environment.h"

namespace plimsoll {
namespace {

constexpr std::string_view kModelNotes =
    "\nMODEL is a hub id, such as Qwen/Qwen3-0.6B, a folder, a GGUF file, or ollama:NAME:TAG.\n"
    "Each switch has a --no- form.\n"
    "vLLM's other flags get a notice that they have no effect, or are refused: see "
    "docs/vllm.md.\n";
constexpr std::string_view kRepositoryNotes =
    "So are those of tritonserver. MODEL may be left out with --model-repository.\n";

void check_none_is_a_switchs_value(const Words& models) {
  for (Text word : std::span(models).subspan(1)) {
    if (is_switch_word(word)) {
      fail_input("'{}' was not expected: a switch is written --NAME or --no-NAME", word);
    }
  }
}

}  // namespace

std::optional<Words> Invocation::read(size_t most_positionals) {
  if (help_if_asked("")) return std::nullopt;
  const Arguments arguments = read_arguments(words_, flags);
  check_count(arguments.positionals, most_positionals);
  arguments.settings.apply();
  return arguments.positionals;
}

std::optional<Words> Invocation::read_with_model(ModelOptions& options, size_t most_positionals) {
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
  for (Text notice : judge_vllm_environment()) log_warning("{}", notice);
  return Words(positionals.begin() + 1, positionals.end());
}

Arguments Invocation::read_with_config_file() {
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

bool Invocation::help_if_asked(std::string_view notes) const {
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

void Invocation::check_count(const Words& positionals, size_t most) const {
  if (positionals.size() <= most) return;
  fail_input("'{}' was not expected\n  see `plimsoll {} --help`", positionals[most], syntax_.name);
}

}  // namespace plimsoll
