#ifdef __x86_64__

#include <immintrin.h>

#include "device/cpu/kernel_set.h"

#ifdef __clang__
#pragma clang attribute push(                                                          \
    __attribute__((target("avx2,fma,avx512f,avx512bw,avx512dq,avx512vl,avx512bf16"))), \
    apply_to = function)
#else
#pragma GCC target("avx2,fma,avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")
#endif

#include "device/cpu/kernel_bodies.h"

namespace plimsoll::cpu {
namespace {

struct Avx512Bf16 : Vectors512 {
  using Operand = Bf16;
  static constexpr int kRegisters = 32;

  PLIMSOLL_INLINE static Floats multiply_add(Floats a, Floats b, Floats sum) {
    return _mm512_fmadd_ps(a, b, sum);
  }

  PLIMSOLL_INLINE static Floats add_pair_products(Words a, Words b, Floats sum) {
    return _mm512_dpbf16_ps(sum, __builtin_bit_cast(__m512bh, a), __builtin_bit_cast(__m512bh, b));
  }
};

}  // namespace

constinit const KernelSet kAvx512Bf16Kernels = kKernelSetFor<Avx512Bf16>;

}  // namespace plimsoll::cpu

#ifdef __clang__
#pragma clang attribute pop
#endif

#endif
