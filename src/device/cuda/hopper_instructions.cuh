#pragma once

// The copy engine, the barriers and the clusters of compute capability 9.0a.

#include <cuda.h>

#include "device/cuda/instructions.cuh"

namespace plimsoll::gpu {

inline constexpr int kWarpgroupThreads = 128;

// A barrier in shared memory that opens each time its arrivals and all announced bytes have come.
class ArrivalBarrier {
 public:
  __device__ void initialise(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
                 :
                 : "r"(shared_address(this)), "r"(arrivals)
                 : "memory");
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  // This is an arrival too.
  __device__ void announce(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :
                 : "r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }

  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];"
                 :
                 : "r"(shared_address(this))
                 : "memory");
  }

  // At the same barrier in a block of the cluster.
  __device__ void arrive_in(int rank) {
    asm volatile(
        "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; "
        "mbarrier.arrive.shared::cluster.b64 _, [there]; }"
        :
        : "r"(shared_address(this)), "r"(rank)
        : "memory");
  }

  __device__ void arrive_after_small_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];"
                 :
                 : "r"(shared_address(this))
                 : "memory");
  }

  // A box of a tensor of four dimensions, at x and w in the first and the last. What lies outside
  // arrives as zeros.
  __device__ void start_box(void* to, const CUtensorMap& tensor, int x, int w) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, %5, %5, %4}], [%2];"
        :
        : "r"(shared_address(to)), "l"(&tensor), "r"(shared_address(this)), "r"(x), "r"(w), "r"(0)
        : "memory");
  }

  // To the same place and barrier in both blocks of a cluster.
  __device__ void start_box_for_pair(void* to, const CUtensorMap& tensor, int x, int w) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster [%0], [%1, {%3, %5, %5, %4}], [%2], %6;"
        :
        : "r"(shared_address(to)), "l"(&tensor), "r"(shared_address(this)), "r"(x), "r"(w), "r"(0),
          "h"(uint16_t{3})
        : "memory");
  }

  // Openings are counted from 0, and the one before that is past.
  __device__ void wait_for(int opening) {
    asm volatile(
        "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra open; "
        "bra again; open: }"
        :
        : "r"(shared_address(this)), "r"(opening & 1)
        : "memory");
  }

 private:
  uint64_t state_;
};

// True in one lane of a warp. Under any other condition, the compiler wraps each copy in a slow
// loop over the lanes.
__device__ inline bool is_elected() {
  uint32_t is_this = 0;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(is_this));
  return is_this != 0;
}

__device__ inline void prefetch_description(const CUtensorMap& tensor) {
  asm volatile("prefetch.tensormap [%0];" : : "l"(&tensor) : "memory");
}

// Of 4, 8 or 16 bytes, to shared memory.
template <int kBytes>
__device__ void start_small_copy(void* to, const void* from) {
  asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2;"
               :
               : "r"(shared_address(to)), "l"(from), "n"(kBytes)
               : "memory");
}

// Each thread that wrote a box calls this before the barrier after which the box is stored.
__device__ inline void show_writes_to_copy_engine() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// What lies outside the tensor is dropped.
__device__ inline void start_storing_box(const CUtensorMap& tensor, int x, int w, const void* from,
                                         bool adds) {
  if (adds) {
    asm volatile(
        "cp.reduce.async.bulk.tensor.4d.global.shared::cta.add.bulk_group [%0, {%2, %4, %4, %3}], "
        "[%1];"
        :
        : "l"(&tensor), "r"(shared_address(from)), "r"(x), "r"(w), "r"(0)
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%2, %4, %4, %3}], [%1];"
        :
        : "l"(&tensor), "r"(shared_address(from)), "r"(x), "r"(w), "r"(0)
        : "memory");
  }
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Until this thread's stores have no more need of shared memory.
__device__ inline void wait_for_stored_boxes() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// The reverse of load_tiles_transposed(), for one tile or two.
__device__ inline void store_transposed(void* row, uint32_t tile) {
  asm volatile("stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%0], {%1};"
               :
               : "r"(shared_address(row)), "r"(tile)
               : "memory");
}
__device__ inline void store_transposed(void* row, uint32_t first, uint32_t second) {
  asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};"
               :
               : "r"(shared_address(row)), "r"(first), "r"(second)
               : "memory");
}

// Where the copy engine's swizzle puts a byte of a row, in a box whose rows have 64 or 128 bytes.
template <int kRowBytes>
__device__ int swizzled_offset(int row, int byte) {
  return row * kRowBytes + (byte ^ (row % 8 * kRowBytes / 128 * 16));
}

// Barrier 0 is that of __syncthreads().
__device__ inline void sync_threads_at(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" : : "r"(barrier), "r"(threads) : "memory");
}

// For every thread of the cluster.
__device__ inline void sync_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}
// The same, but it waits for no write.
__device__ inline void meet_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// From the same place in a block of the cluster.
__device__ inline float4 load_from_block(int rank, const float* address) {
  float4 values;
  asm volatile(
      "{ .reg .b32 there; mapa.shared::cluster.u32 there, %4, %5; "
      "ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [there]; }"
      : "=f"(values.x), "=f"(values.y), "=f"(values.z), "=f"(values.w)
      : "r"(shared_address(address)), "r"(rank));
  return values;
}

// These two set the registers of each thread in a warpgroup.
template <int kCount>
__device__ void lower_registers_to() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"(kCount));
}
template <int kCount>
__device__ void raise_registers_to() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"(kCount));
}

}  // namespace plimsoll::gpu
