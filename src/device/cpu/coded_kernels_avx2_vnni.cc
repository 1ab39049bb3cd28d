#ifdef __x86_64__

#include "device/cpu/coded_kernel_set.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c,avxvnni"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c,avxvnni")
#endif

#include "device/cpu/coded_x86.h"

namespace plimsoll::cpu {
namespace {

struct Avx2Vnni : X86Coded<Vectors256, Vnni::kVex> {};

}  // namespace

constinit const CodedKernelSet kAvx2VnniCodedKernels = kCodedKernelSetFor<Avx2Vnni>;

}  // namespace plimsoll::cpu

#ifdef __clang__
#pragma clang attribute pop
#endif

#endif
