#pragma once

#include <memory>

#include "engine/engine_options.h"
#include "engine/rank_placement.h"

namespace plimsoll {

// The model's config, as the options would have it read.
Config config_for(const ModelSource& source, const EngineOptions& options);

// `around` is this process's. `ranks` is null if the model runs in it. Throws for a split that does
// not divide the model.
Fit fit_on(const Machine& machine, const Surroundings& around, const RankPlacement* ranks,
           std::shared_ptr<const Model> model, const EngineOptions& options);

}  // namespace plimsoll
