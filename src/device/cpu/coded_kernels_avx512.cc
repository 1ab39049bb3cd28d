#ifdef __x86_64__

#include "device/cpu/coded_kernel_set.h"

#ifdef __clang__
#pragma clang attribute push(                                                    \
    __attribute__((target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl"))), \
    apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")
#endif

#include "device/cpu/coded_x86.h"

namespace plimsoll::cpu {
namespace {

struct Avx512 : X86Coded<Vectors512, Vnni::kNone> {};

}  // namespace

constinit const CodedKernelSet kAvx512CodedKernels = kCodedKernelSetFor<Avx512>;

}  // namespace plimsoll::cpu

#ifdef __clang__
#pragma clang attribute pop
#endif

#endif
