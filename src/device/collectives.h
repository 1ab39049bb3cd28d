#pragma once

// The operations between ranks. Those that take part issue them in one order, with equal sizes.

#include <cstdint>

#include "base/bf16.h"

namespace plimsoll {

// Sums the parts of a stage's ranks, to the same bits on each.
struct SumOp {
  Bf16* part = nullptr;  // [rows, width]. Overwritten; with the sum, if there is no `added_to`.
  int rows = 0;
  int width = 0;
  Bf16* added_to = nullptr;
};

// Sets the parts of a stage's ranks side by side, on each.
struct JoinColumnsOp {
  const float* part = nullptr;  // [rows, part_width]
  int rows = 0;
  int part_width = 0;
  int part_count = 0;
  float* whole = nullptr;  // [rows, part_count * part_width]
};

// To the rank that has the same place in the next stage, and from that in the stage before.
struct SendOp {
  const Bf16* values = nullptr;
  int64_t count = 0;
};
struct ReceiveOp {
  Bf16* values = nullptr;
  int64_t count = 0;
};

// Allowances for foreign bytes. With the CPU, all are the device's.
struct CollectivesFootprint {
  int64_t device_bytes = 0;
  int64_t host_bytes = 0;
};

}  // namespace plimsoll
