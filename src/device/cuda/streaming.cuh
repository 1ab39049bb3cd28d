#pragma once

// Copies to shared memory of bytes that are read once. Without `exists` they read nothing, and
// leave zeros.

#include "device/cuda/instructions.cuh"

namespace plimsoll::gpu {

// These 16 bytes are the first to leave the L2 cache, which keeps it for keys and values.
__device__ inline void start_streaming_copy(void* to, const void* from, bool exists) {
  uint64_t policy = 0;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;"
               :
               : "r"(shared_address(to)), "l"(from), "r"(exists ? 16 : 0), "l"(policy)
               : "memory");
}

// For 4, 8 or 16 bytes.
template <int kBytes>
__device__ void start_small_copy(void* to, const void* from, bool exists) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
               :
               : "r"(shared_address(to)), "l"(from), "n"(kBytes), "r"(exists ? kBytes : 0)
               : "memory");
}

}  // namespace plimsoll::gpu
