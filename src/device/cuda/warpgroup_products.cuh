#pragma once

// The products that four warps make together on compute capability 9.0a.

#include "device/cuda/instructions.cuh"

namespace plimsoll::gpu {

// Rows of 128 bytes in the copy engine's swizzle, in blocks of eight that start at multiples of
// 1024. A product takes 32 bytes of each row.
class SwizzledRows {
 public:
  static constexpr int kRowBytes = 128;
  static constexpr int kParts = 4;

  __device__ explicit SwizzledRows(const void* first)
      : start_(shared_address(first) % (1U << 18) / 16 + kNextPiece) {}

  // For a whole warp. The shuffle tells the compiler that all its lanes have the same rows.
  __device__ static SwizzledRows uniform(const void* first) {
    SwizzledRows rows(first);
    rows.start_ = __shfl_sync(~0U, rows.start_, 0);
    return rows;
  }

  __device__ uint64_t part(int index) const {
    return kLayout | (start_ + index * kRowBytes / kParts / 16);
  }

  // As a transposed operand: 16 of the rows, which go on in other SwizzledRows at that distance.
  __device__ uint64_t band(int index, int distance_bytes) const {
    return kLayout | (start_ + (distance_bytes / 16 - 1) * kNextPiece + index * kRowBytes);
  }

 private:
  static constexpr uint64_t kLayout = (uint64_t{1} << 62) | (uint64_t{1024 / 16} << 32);
  static constexpr uint32_t kNextPiece = 1U << 16;  // the field for that distance, in 16 bytes

  uint32_t start_;
};

// Each of these starts sums [64 x kWidth] = a * b^T, plus the old sums if `adds`. A warp has 16
// rows, in tiles like those of multiply_add(). An operand is a part of SwizzledRows, or else the
// registers that multiply_add() would take.
template <int kWidth>
struct WarpgroupProduct;

// An instruction names every register. Its six other operands come first, and so pass for outputs.
#define PLIMSOLL_TILE(n) "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
#define PLIMSOLL_NAMES_16 "%6, %7, %8, %9, %10, %11, %12, %13"
#define PLIMSOLL_NAMES_32 PLIMSOLL_NAMES_16 ", %14, %15, %16, %17, %18, %19, %20, %21"
#define PLIMSOLL_NAMES_48 PLIMSOLL_NAMES_32 ", %22, %23, %24, %25, %26, %27, %28, %29"
#define PLIMSOLL_NAMES_64 PLIMSOLL_NAMES_48 ", %30, %31, %32, %33, %34, %35, %36, %37"
#define PLIMSOLL_NAMES_80 PLIMSOLL_NAMES_64 ", %38, %39, %40, %41, %42, %43, %44, %45"
#define PLIMSOLL_NAMES_96 PLIMSOLL_NAMES_80 ", %46, %47, %48, %49, %50, %51, %52, %53"
#define PLIMSOLL_NAMES_112 PLIMSOLL_NAMES_96 ", %54, %55, %56, %57, %58, %59, %60, %61"
#define PLIMSOLL_NAMES_128 PLIMSOLL_NAMES_112 ", %62, %63, %64, %65, %66, %67, %68, %69"
#define PLIMSOLL_NAMES_144 PLIMSOLL_NAMES_128 ", %70, %71, %72, %73, %74, %75, %76, %77"
#define PLIMSOLL_NAMES_160 PLIMSOLL_NAMES_144 ", %78, %79, %80, %81, %82, %83, %84, %85"
#define PLIMSOLL_NAMES_176 PLIMSOLL_NAMES_160 ", %86, %87, %88, %89, %90, %91, %92, %93"
#define PLIMSOLL_NAMES_192 PLIMSOLL_NAMES_176 ", %94, %95, %96, %97, %98, %99, %100, %101"
#define PLIMSOLL_NAMES_208 PLIMSOLL_NAMES_192 ", %102, %103, %104, %105, %106, %107, %108, %109"
#define PLIMSOLL_NAMES_224 PLIMSOLL_NAMES_208 ", %110, %111, %112, %113, %114, %115, %116, %117"
#define PLIMSOLL_NAMES_240 PLIMSOLL_NAMES_224 ", %118, %119, %120, %121, %122, %123, %124, %125"
#define PLIMSOLL_NAMES_256 PLIMSOLL_NAMES_240 ", %126, %127, %128, %129, %130, %131, %132, %133"
#define PLIMSOLL_SUMS_16 PLIMSOLL_TILE(0), PLIMSOLL_TILE(1)
#define PLIMSOLL_SUMS_32 PLIMSOLL_SUMS_16, PLIMSOLL_TILE(2), PLIMSOLL_TILE(3)
#define PLIMSOLL_SUMS_48 PLIMSOLL_SUMS_32, PLIMSOLL_TILE(4), PLIMSOLL_TILE(5)
#define PLIMSOLL_SUMS_64 PLIMSOLL_SUMS_48, PLIMSOLL_TILE(6), PLIMSOLL_TILE(7)
#define PLIMSOLL_SUMS_80 PLIMSOLL_SUMS_64, PLIMSOLL_TILE(8), PLIMSOLL_TILE(9)
#define PLIMSOLL_SUMS_96 PLIMSOLL_SUMS_80, PLIMSOLL_TILE(10), PLIMSOLL_TILE(11)
#define PLIMSOLL_SUMS_112 PLIMSOLL_SUMS_96, PLIMSOLL_TILE(12), PLIMSOLL_TILE(13)
#define PLIMSOLL_SUMS_128 PLIMSOLL_SUMS_112, PLIMSOLL_TILE(14), PLIMSOLL_TILE(15)
#define PLIMSOLL_SUMS_144 PLIMSOLL_SUMS_128, PLIMSOLL_TILE(16), PLIMSOLL_TILE(17)
#define PLIMSOLL_SUMS_160 PLIMSOLL_SUMS_144, PLIMSOLL_TILE(18), PLIMSOLL_TILE(19)
#define PLIMSOLL_SUMS_176 PLIMSOLL_SUMS_160, PLIMSOLL_TILE(20), PLIMSOLL_TILE(21)
#define PLIMSOLL_SUMS_192 PLIMSOLL_SUMS_176, PLIMSOLL_TILE(22), PLIMSOLL_TILE(23)
#define PLIMSOLL_SUMS_208 PLIMSOLL_SUMS_192, PLIMSOLL_TILE(24), PLIMSOLL_TILE(25)
#define PLIMSOLL_SUMS_224 PLIMSOLL_SUMS_208, PLIMSOLL_TILE(26), PLIMSOLL_TILE(27)
#define PLIMSOLL_SUMS_240 PLIMSOLL_SUMS_224, PLIMSOLL_TILE(28), PLIMSOLL_TILE(29)
#define PLIMSOLL_SUMS_256 PLIMSOLL_SUMS_240, PLIMSOLL_TILE(30), PLIMSOLL_TILE(31)

#define PLIMSOLL_START(width, types, a_names, options, a_operands)                           \
  asm volatile(                                                                              \
      "{ .reg .pred p; setp.ne.b32 p, %5, 0; wgmma.mma_async.sync.aligned.m64n" #width types \
      " {" PLIMSOLL_NAMES_##width "}, " a_names ", %4, p, 1, 1" options "; }"                \
      : a_operands, "+l"(b), "+r"(adds), PLIMSOLL_SUMS_##width)
#define PLIMSOLL_A_IN_MEMORY "+l"(a), "=r"(unused[0]), "=r"(unused[1]), "=r"(unused[2])
#define PLIMSOLL_A_IN_REGISTERS "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w)

#define PLIMSOLL_WARPGROUP_PRODUCT(width)                                                     \
  template <>                                                                                 \
  struct WarpgroupProduct<width> {                                                            \
    using Sums = float[width / 8][4];                                                         \
    __device__ static void start_bf16(Sums& sums, uint64_t a, uint64_t b, int adds) {         \
      [[maybe_unused]] int unused[3];                                                         \
      PLIMSOLL_START(width, "k16.f32.bf16.bf16", "%0", ", 0, 0", PLIMSOLL_A_IN_MEMORY);       \
    }                                                                                         \
    __device__ static void start_bf16(Sums& sums, uint4 a, uint64_t b, int adds) {            \
      PLIMSOLL_START(width, "k16.f32.bf16.bf16", "{%0, %1, %2, %3}", ", 0",                   \
                     PLIMSOLL_A_IN_REGISTERS);                                                \
    }                                                                                         \
    /* With b in place of b^T. */                                                             \
    __device__ static void start_bf16_transposed(Sums& sums, uint4 a, uint64_t b, int adds) { \
      PLIMSOLL_START(width, "k16.f32.bf16.bf16", "{%0, %1, %2, %3}", ", 1",                   \
                     PLIMSOLL_A_IN_REGISTERS);                                                \
    }                                                                                         \
    __device__ static void start_fp8(Sums& sums, uint64_t a, uint64_t b, int adds) {          \
      [[maybe_unused]] int unused[3];                                                         \
      PLIMSOLL_START(width, "k32.f32.e4m3.e4m3", "%0", "", PLIMSOLL_A_IN_MEMORY);             \
    }                                                                                         \
    /* The compiler moves no use of the sums across this. */                                  \
    __device__ static void pin(Sums& sums) {                                                  \
      asm volatile("" : PLIMSOLL_SUMS_##width : : "memory");                                  \
    }                                                                                         \
    /* Naming the sums keeps the compiler from reading them earlier. */                       \
    __device__ static void wait(Sums& sums) {                                                 \
      asm volatile("wgmma.wait_group.sync.aligned 0;" : PLIMSOLL_SUMS_##width : : "memory");  \
    }                                                                                         \
  }

PLIMSOLL_WARPGROUP_PRODUCT(32);
PLIMSOLL_WARPGROUP_PRODUCT(64);
PLIMSOLL_WARPGROUP_PRODUCT(96);
PLIMSOLL_WARPGROUP_PRODUCT(128);
PLIMSOLL_WARPGROUP_PRODUCT(160);
PLIMSOLL_WARPGROUP_PRODUCT(192);
PLIMSOLL_WARPGROUP_PRODUCT(224);
PLIMSOLL_WARPGROUP_PRODUCT(256);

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

// The operands of a group are all ready before it begins, or the compiler would make its products
// wait for each other.
__device__ inline void finish_computing(uint4& a) {
  asm volatile("" : PLIMSOLL_A_IN_REGISTERS : : "memory");
}

}  // namespace plimsoll::gpu
