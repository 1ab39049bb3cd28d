#pragma once

#include <span>

#include "device/expert_operations.h"

namespace plimsoll::cpu {

// One row's choice of one expert.
struct ExpertPair {
  int32_t row = 0;
  int32_t expert = 0;  // counted from the first that is held
  float weight = 0;
};

// Writes the row's routing.chosen_count pairs, which have different experts whatever the logits.
void choose_experts(const ExpertsOp& op, int row, ExpertPair* pairs);

// Those of the pairs whose expert is held, by expert, in `room`.
std::span<const ExpertPair> sort_held_pairs(std::span<const ExpertPair> pairs, int held_count,
                                            ExpertPair* room);

}  // namespace plimsoll::cpu
