#pragma once

#include <span>

#include "cli/flags/flag_set.h"

namespace plimsoll {

struct Arguments {
  Words positionals;
  Settings settings;
};

bool asks_for_help(std::span<const std::string> words);

// `words` are those after the command's name.
Arguments read_arguments(std::span<const std::string> words, const FlagSet& flags);

}  // namespace plimsoll
