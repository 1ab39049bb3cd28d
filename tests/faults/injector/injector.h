#pragma once

// Linked into a copy of the program, this refuses one allocation each time that a test arms it. It
// is always one that has not been refused before, so a test that repeats its work meets them all.
// It can also hold calls up, for as long as it stays armed.

#include <cstdint>

namespace plimsoll::faults {

// As tests/faults/injection.py numbers them.
enum class Kind : int32_t {
  kNone,
  kCharge,
  kMapping,
  kThread,
  kHeap,
  kGpuMapping,
  kHeldMapping,
  kHeldUnmapping,
  kSlowRead,
  kSlowRefusal,
  kSlowMapping
};

bool is_armed(Kind kind);
// If so, the injector is disarmed. `caller` is the address to which the allocation returns.
bool should_refuse(Kind kind, const void* caller);
// Of a ledger, when the process ends.
void report_left_bytes(int64_t bytes);

}  // namespace plimsoll::faults
