#pragma once

#include "cli/flags/flag_set.h"
#include "cli/options.h"

namespace plimsoll {

// Those of every command that takes a model, with vLLM's that Plimsoll has no setting for.
void add_model_flags(FlagSet& flags, ModelOptions& options);

}  // namespace plimsoll
