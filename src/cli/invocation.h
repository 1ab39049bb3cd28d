#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "cli/command_line.h"
#include "cli/completion.h"
#include "cli/flags/arguments.h"
#include "cli/flags/flag_group.h"

namespace plimsoll {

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

  std::optional<Words> read(size_t most_positionals);
  // Returns the positionals after MODEL.
  std::optional<Words> read_with_model(ModelOptions& options, size_t most_positionals);

  FlagSet flags;
  Suggestions* suggestions = nullptr;  // if set, the next word is to be completed, and nothing run

 private:
  // MODEL, however it was given, is the first positional.
  Arguments read_with_config_file();
  bool help_if_asked(std::string_view notes) const;
  void check_count(const Words& positionals, size_t most) const;

  const CommandSyntax& syntax_;
  std::span<const std::string> words_;
};

}  // namespace plimsoll
