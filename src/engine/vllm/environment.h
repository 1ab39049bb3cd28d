#pragma once

#include <string>
#include <vector>

namespace plimsoll {

// A sentence for each VLLM_* variable that is set and has no effect. None quotes a value, which may
// be a secret. Throws if one would change which files `model` stands for.
std::vector<std::string> judge_vllm_environment(const std::string& model);

}  // namespace plimsoll
