#pragma once

// The copy engine and the warpgroup products of compute capability 9.0a.

#include <cuda.h>

#include "device/cuda/instructions.cuh"

namespace plimsoll::gpu {

// A barrier in shared memory that opens each time a thread has announced bytes and they have come.
class ArrivalBarrier {
 public:
  __device__ void initialise() {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" : : "r"(shared_address(this)) : "memory");
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  __device__ void announce(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :
                 : "r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }

  // What lies outside the matrix arrives as zeros.
  __device__ void start_box(void* to, const CUtensorMap& matrix, int first_row, int first_column) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, %4}], [%2];"
        :
        : "r"(shared_address(to)), "l"(&matrix), "r"(shared_address(this)), "r"(first_column),
          "r"(first_row)
        : "memory");
  }

  // Openings are counted from 0.
  __device__ void wait_for(int opening) {
    for (uint32_t is_open = 0; is_open == 0;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, "
          "0, p; }"
          : "=r"(is_open)
          : "r"(shared_address(this)), "r"(opening % 2)
          : "memory");
    }
  }

 private:
  uint64_t state_;
};

// For rows of 128 bytes in the copy engine's swizzle, in blocks of eight that start at multiples of
// 1024. `first` may point into the first row.
__device__ inline uint64_t describe_swizzled(const void* first) {
  constexpr uint64_t kLayout =
      (uint64_t{1} << 62) | (uint64_t{1024 / 16} << 32) | (uint64_t{1} << 16);
  return kLayout | (shared_address(first) & 0x3ffffU) / 16;
}

#define PLIMSOLL_TILE(n) "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
#define PLIMSOLL_4_TILES(n) \
  PLIMSOLL_TILE(n), PLIMSOLL_TILE(n + 1), PLIMSOLL_TILE(n + 2), PLIMSOLL_TILE(n + 3)
#define PLIMSOLL_16_TILES(n) \
  PLIMSOLL_4_TILES(n), PLIMSOLL_4_TILES(n + 4), PLIMSOLL_4_TILES(n + 8), PLIMSOLL_4_TILES(n + 12)

// Four warps start sums [64 x 256] = a [64 x 16] * b [256 x 16]^T, plus the old sums if `adds`.
// Each warp has 16 rows, in tiles like those of multiply_add().
__device__ inline void start_product(float (&sums)[32][4], const void* a, const void* b,
                                     bool adds) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %130, 0; "
      "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 { "
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
      "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "
      "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "
      "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, "
      "%70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, %86, "
      "%87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, "
      "%104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, "
      "%118, %119, %120, %121, %122, %123, %124, %125, %126, %127 "
      "}, %128, %129, p, 1, 1, 0, 0; }"
      : PLIMSOLL_16_TILES(0), PLIMSOLL_16_TILES(16)
      : "l"(describe_swizzled(a)), "l"(describe_swizzled(b)), "r"(adds ? 1 : 0));
}

// These two go around a group of products.
__device__ inline void begin_products() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
__device__ inline void end_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

__device__ inline void wait_for_all_but_the_last_products() {
  asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
}

// Naming the sums keeps the compiler from reading them earlier.
__device__ inline void wait_for_products(float (&sums)[32][4]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;"
               : PLIMSOLL_16_TILES(0), PLIMSOLL_16_TILES(16)
               :
               : "memory");
}

#undef PLIMSOLL_TILE
#undef PLIMSOLL_4_TILES
#undef PLIMSOLL_16_TILES

}  // namespace plimsoll::gpu
