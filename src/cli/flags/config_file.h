#pragma once

#include <string>
#include <vector>

#include "cli/flags/flag_set.h"
#include "cli/flags/yaml.h"

namespace plimsoll {

// The file of --config: YAML, with flags' names as its keys.
Settings read_config_file(const std::string& path, const std::vector<YamlEntry>& entries,
                          const FlagSet& flags);

// Whether a key spells out that flag's name.
bool has_key(const std::vector<YamlEntry>& entries, std::string_view name);

}  // namespace plimsoll
