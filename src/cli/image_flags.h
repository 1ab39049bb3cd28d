#pragma once

#include "cli/flags/flag_group.h"
#include "engine/engine_options.h"

namespace plimsoll {

void add_image_flags(FlagSet& command, EngineOptions& engine);

}  // namespace plimsoll
