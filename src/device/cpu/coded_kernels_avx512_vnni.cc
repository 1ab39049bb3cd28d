#ifdef __x86_64__

#include "device/cpu/coded_kernel_set.h"

#ifdef __clang__
#pragma clang attribute push(                                                               \
    __attribute__((target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni"))), \
    apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")
#endif

#include "device/cpu/coded_x86.h"

namespace plimsoll::cpu {
namespace {

struct Avx512Vnni : X86Coded<Vectors512, Vnni::kEvex> {};

}  // namespace

constinit const CodedKernelSet kAvx512VnniCodedKernels = kCodedKernelSetFor<Avx512Vnni>;

}  // namespace plimsoll::cpu

#ifdef __clang__
#pragma clang attribute pop
#endif

#endif
