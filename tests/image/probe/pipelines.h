#pragma once

#include <string>

#include "base/json_fwd.h"

namespace plimsoll {

std::string load_pipeline(const Json& request, Json& reply);

// One sample, through the pipeline that was loaded last. Returns the outputs, and after them what
// the fused passes give, if the request asks for that and there are any.
std::string run_pipeline(const Json& request, const std::string& input, Json& reply);

}  // namespace plimsoll
