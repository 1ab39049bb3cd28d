#pragma once

#include "cli/options.h"

namespace plimsoll {

// Each returns the program's exit status, or throws an Error.
int execute(ServeOptions options);
int execute(RunOptions options);
int execute(PlanOptions options);
int execute(BenchOptions options);
int execute(PsOptions options);
int execute(const StopOptions& options);

}  // namespace plimsoll
