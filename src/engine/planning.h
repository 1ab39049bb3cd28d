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

// Compares the splits that take so many GPUs, and plans the best of those that agree with the split
// flags that were given.
Plan plan_best_split(const RuntimeOptions& runtime, EngineOptions options,
                     const std::optional<std::string>& gpu_name, int gpus);

}  // namespace plimsoll
