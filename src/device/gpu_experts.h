#pragma once

// How the CUDA device goes about an ExpertsOp. Like gpu_layout.h, it is host code.

#include "device/expert_operations.h"

namespace plimsoll {

// A pair is one row's choice of one expert, and is numbered row * chosen_count + the choice.
struct ExpertChoice {
  int32_t expert = 0;  // among the held ones; kElsewhere for another rank's
  float weight = 0;
};
inline constexpr int32_t kElsewhere = -1;

// Pairs of one expert that a thread block takes together, as a run of the sorted ones.
struct alignas(16) ExpertTile {
  int32_t expert = 0;
  int32_t first = 0;
  int32_t count = 0;  // 0 beyond the last tile
};

inline constexpr int kFewExpertPairs = 32;
inline constexpr int kManyExpertPairs = 64;

// Offsets in bytes. There is room for every pair, since all may choose the experts that are here.
struct ExpertsWorkspace {
  // So few rows seldom share an expert, and each pair reads its own with no sorting.
  bool is_direct = false;
  int tile_pairs = 0;
  int most_tiles = 0;
  int64_t gated = 0;
  int64_t normed = 0;
  int64_t choices = 0;
  int64_t sorted_pairs = 0;
  int64_t tiles = 0;
  int64_t results = 0;
  int64_t total_bytes = 0;

  explicit ExpertsWorkspace(const ExpertsOp& op);
};

}  // namespace plimsoll
