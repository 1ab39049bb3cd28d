#pragma once

// The instructions that CUDA C++ has no name for. All exist from compute capability 8.0.

#include <cstdint>

namespace plimsoll::gpu {

// The next kernel may start once every block has called this, and so may the one after that.
__device__ inline void let_later_kernels_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Every kernel calls this before it reads what another kernel wrote, or writes anything. Until
// then it may read only weights and the batch. Activations are never marked __restrict__, since
// the compiler could then move their loads above this.
__device__ inline void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  let_later_kernels_start();
}

// Each weight is read once, so it is kept out of the L1 cache, which holds the tokens.
__device__ inline uint4 stream_weights(const void* address) {
  uint4 words;
  asm volatile("ld.global.nc.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(address));
  return words;
}

// sums [16 x 8] += a [16 x 16] * b [8 x 16]^T, in pairs of bf16. Lane 4r + c holds
//   of a: rows r ("low") and r + 8 ("high"), at the columns from 2c ("0") and from 2c + 8 ("1")
//   of b: row r, at the same columns
//   of sums: row r at columns 2c and 2c + 1, then row r + 8 at the same.
__device__ inline void multiply_add(float (&sums)[4], uint32_t low_0, uint32_t high_0,
                                    uint32_t low_1, uint32_t high_1, uint32_t b_0, uint32_t b_1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(low_0), "r"(high_0), "r"(low_1), "r"(high_1), "r"(b_0), "r"(b_1));
}

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Four 8 x 8 tiles of bf16 from shared memory. Lane 8t + r names row r of tile t, and lane 4r + c
// gets each tile's row r at the columns from 2c.
__device__ inline uint4 load_tiles(const void* row) {
  uint4 tiles;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(tiles.x), "=r"(tiles.y), "=r"(tiles.z), "=r"(tiles.w)
               : "r"(shared_address(row))
               : "memory");
  return tiles;
}

__device__ inline uint4 load_tiles_transposed(const void* row) {
  uint4 tiles;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(tiles.x), "=r"(tiles.y), "=r"(tiles.z), "=r"(tiles.w)
               : "r"(shared_address(row))
               : "memory");
  return tiles;
}

// Starts copying 16 bytes to shared memory, or zeros unless `exists`.
__device__ inline void start_copy(void* to, const void* from, bool exists) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(to)), "l"(from), "r"(exists ? 16 : 0)
               : "memory");
}

__device__ inline void end_copy_group() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// These two are for this thread's own copies.
template <int kLatestGroups>
__device__ void wait_for_copies_before() {
  asm volatile("cp.async.wait_group %0;" : : "n"(kLatestGroups) : "memory");
}
__device__ inline void wait_for_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}

}  // namespace plimsoll::gpu
