#pragma once

#include <cstdint>

namespace plimsoll {

struct EngineStats {
  int running_sequences = 0;
  int waiting_sequences = 0;
  int64_t steps = 0;
  int64_t prompt_tokens = 0;
  int64_t cached_prompt_tokens = 0;
  int64_t generated_tokens = 0;
  int64_t preemptions = 0;
};

}  // namespace plimsoll
