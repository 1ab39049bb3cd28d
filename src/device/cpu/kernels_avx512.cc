#ifdef __x86_64__

#include "device/cpu/kernel_set.h"

#ifdef __clang__
#pragma clang attribute push( \
    __attribute__((target("avx2,fma,avx512f,avx512bw,avx512dq,avx512vl"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,avx512f,avx512bw,avx512dq,avx512vl")
#endif

#include "device/cpu/kernel_bodies.h"

namespace plimsoll::cpu {
namespace {

struct Avx512 : Vectors512 {
  using Operand = float;
  static constexpr int kRegisters = 32;

  // Given the intrinsic, g++ moves a tile's sums between registers, and spills some.
  PLIMSOLL_INLINE static Floats multiply_add(Floats a, Floats b, Floats sum) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
};

}  // namespace

constinit const KernelSet kAvx512Kernels = kKernelSetFor<Avx512>;

}  // namespace plimsoll::cpu

#ifdef __clang__
#pragma clang attribute pop
#endif

#endif
