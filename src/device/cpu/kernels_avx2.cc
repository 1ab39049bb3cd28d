#ifdef __x86_64__

#include <immintrin.h>

#include "device/cpu/kernel_set.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

#include "device/cpu/kernel_bodies.h"

namespace plimsoll::cpu {
namespace {

struct Avx2 : Vectors256 {
  using Operand = float;
  static constexpr int kRegisters = 16;

  PLIMSOLL_INLINE static Floats multiply_add(Floats a, Floats b, Floats sum) {
    return _mm256_fmadd_ps(a, b, sum);
  }
};

}  // namespace

constinit const KernelSet kAvx2Kernels = kKernelSetFor<Avx2>;

}  // namespace plimsoll::cpu

#ifdef __clang__
#pragma clang attribute pop
#endif

#endif
