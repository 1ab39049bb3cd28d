#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "engine/engine.h"

namespace plimsoll {

// GET /v1/models. `created` is in seconds since 1970.
std::string models_json(std::span<const std::string> names, const Plan& plan, int64_t created);

// GET /v1/models/{model}. Throws a 404 unless `name` is one of `names`.
std::string model_json(std::span<const std::string> names, const std::string& name,
                       const Plan& plan, int64_t created);

}  // namespace plimsoll
