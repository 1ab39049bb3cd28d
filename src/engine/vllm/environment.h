#pragma once

#include <string>
#include <vector>

namespace plimsoll {

// A sentence for each VLLM_* variable that is set and has no effect. None quotes a value, which may
// be a secret. Throws if one would change which files a model stands for.
std::vector<std::string> judge_vllm_environment(const std::vector<std::string>& models);

}  // namespace plimsoll
