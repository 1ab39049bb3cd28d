#pragma once

#include <memory>
#include <string>

#include "checkpoint/model_source.h"

namespace plimsoll {

// `repo_id` must satisfy is_hub_id. `first_file` settles the commit, and is fetched at once.
std::unique_ptr<ModelSource> open_hub_source(const std::string& repo_id,
                                             const ModelSourceOptions& options,
                                             std::string first_file);

}  // namespace plimsoll
