#pragma once

// What of a config can be judged before its pipeline is read.

#include <string>
#include <vector>

namespace plimsoll {

class ConfigFile;

// Throws for what is not supported, or is wrong whatever the pipeline.
void check_support(const ConfigFile& file, std::string_view model_name);

// The fields that are set and change nothing.
std::vector<std::string> idle_fields(const ConfigFile& file);

struct Placement {
  bool may_use_gpu = true;
  std::vector<std::string> notices;  // where this differs from what instance_group asks for
};

Placement place_model(const ConfigFile& file, bool has_gpu);

// Those of `present`, which rise, that version_policy selects. There is at least one.
std::vector<int64_t> choose_versions(const ConfigFile& file, std::vector<int64_t> present);

}  // namespace plimsoll
