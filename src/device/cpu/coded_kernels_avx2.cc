#ifdef __x86_64__

#include "device/cpu/coded_kernel_set.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c")
#endif

#include "device/cpu/coded_x86.h"

namespace plimsoll::cpu {
namespace {

struct Avx2 : X86Coded<Vectors256, Vnni::kNone> {};

}  // namespace

constinit const CodedKernelSet kAvx2CodedKernels = kCodedKernelSetFor<Avx2>;

}  // namespace plimsoll::cpu

#ifdef __clang__
#pragma clang attribute pop
#endif

#endif
