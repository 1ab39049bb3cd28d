#ifdef __x86_64__

#include <immintrin.h>

#include "device/cpu/kernel_set.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,avx512f,avx512bw,avx512dq,avx512vl"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,avx512f,avx512bw,avx512dq,avx512vl")
#endif

#include "device/cpu/kernel_bodies.h"

namespace plimsoll::cpu {
namespace {

struct Avx512 : Vectors512 {
  using Operand = float;
  static constexpr int kRegisters = 32;

  PLIMSOLL_INLINE static Floats multiply_add(Floats a, Floats b, Floats sum) {
    return _mm512_fmadd_ps(a, b, sum);
  }
};

}  // namespace

constinit const KernelSet kAvx512Kernels = kKernelSetFor<Avx512>;

}  // namespace plimsoll::cpu

#ifdef __clang__
#pragma clang attribute pop
#endif

#endif
