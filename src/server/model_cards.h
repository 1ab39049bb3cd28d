#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "server/tenants.h"

namespace plimsoll {

// GET /v1/models, which lists each name of each model that can be served, and GET /v1/models/NAME.
std::string models_json(std::span<const NamedModel> models, int64_t created);
std::string model_json(const std::string& name, const Plan& plan, int64_t created);

}  // namespace plimsoll
