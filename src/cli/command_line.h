#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "cli/options.h"

namespace plimsoll {

using Command =
    std::variant<ServeOptions, RunOptions, PlanOptions, BenchOptions, PsOptions, StopOptions>;

// `arguments` are those after the program's name. Nothing is returned once help, the version or
// a completion has been printed. Throws an Error that names the flag for anything wrong.
std::optional<Command> parse_command_line(const std::vector<std::string>& arguments);

}  // namespace plimsoll
