#pragma once

// An engine's keywords, from Python. All of these need the GIL.

#include "python/conversions.h"

namespace plimsoll {

// `settings` is a _native.Settings.
RuntimeOptions runtime_options_from(const nb::dict& settings);
EngineOptions engine_options_from(const nb::dict& settings);

// Lets Python judge vLLM's options and variables as the command line does.
void bind_vllm_options(nb::module_& module);

}  // namespace plimsoll
