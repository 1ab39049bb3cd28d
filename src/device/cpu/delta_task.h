#pragma once

#include <cstddef>

#include "device/operations.h"

namespace plimsoll::cpu {

// Keys and values are whole multiples of this, up to kLargestDeltaHead.
inline constexpr int kDeltaHeadMultiple = 32;
inline constexpr int kLargestDeltaHead = 256;

// One segment's rows, for one key head and the value heads that use it.
struct DeltaTask {
  const DeltaOp& op;
  Segment segment;
  int key_head;
  const std::byte* page_before;  // null for a sequence that starts from zeros
  std::byte* page;
};

}  // namespace plimsoll::cpu
