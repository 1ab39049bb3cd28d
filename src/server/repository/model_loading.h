#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "server/repository/model_version.h"

namespace plimsoll {

using ModelVersions = std::vector<std::shared_ptr<ModelVersion>>;  // in rising order

// Every version that the config selects, warmed up, or an Error.
ModelVersions load_model(PipelineService& service, const RepositoryOptions& options,
                         const std::filesystem::path& folder,
                         const std::optional<std::string>& config_json,
                         const std::stop_token& stop);

}  // namespace plimsoll
