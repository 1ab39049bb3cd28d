#pragma once

#include <string>
#include <vector>

namespace plimsoll {

// A sentence for each VLLM_* variable that is set and has no effect. None quotes a value, which may
// be a secret.
std::vector<std::string> judge_vllm_environment();

}  // namespace plimsoll
