#pragma once

#include <memory>
#include <string>

#include "checkpoint/model_source.h"

namespace plimsoll {

// `repo_id` must satisfy is_hub_id.
std::unique_ptr<ModelSource> open_hub_source(const std::string& repo_id,
                                             const ModelSourceOptions& options);

}  // namespace plimsoll
