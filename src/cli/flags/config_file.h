#pragma once

#include <string>

#include "cli/flags/flag_set.h"

namespace plimsoll {

// The file of --config: YAML, with flags' names as its keys.
Settings read_config_file(const std::string& path, const FlagSet& flags);

}  // namespace plimsoll
