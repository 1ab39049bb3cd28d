#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "server/repository/model_version.h"

namespace plimsoll {

using ModelVersions = std::vector<std::shared_ptr<ModelVersion>>;  // in rising order

struct VersionNeeds {
  int64_t number = 0;
  int64_t held_bytes = 0;
  int64_t floor_bytes = 0;  // for its calls; shared with every other pipeline
  bool can_use_gpu = false;
};

// Reads and checks every version that the config selects, as load_model() does, but runs none.
std::vector<VersionNeeds> measure_model(const RepositoryOptions& options,
                                        const std::filesystem::path& folder);

// Every version that the config selects, warmed up, or an Error.
ModelVersions load_model(PipelineService& service, const RepositoryOptions& options,
                         const std::filesystem::path& folder,
                         const std::optional<std::string>& config_json,
                         const std::stop_token& stop);

}  // namespace plimsoll
